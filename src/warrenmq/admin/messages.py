"""Publishing and fetching messages on a user's behalf."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from warrenmq.admin.actor import Actor
from warrenmq.admin.declaring import check_routing_key
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.checks import require_exchange
from warrenmq.core.catalog.wording import exchange_name
from warrenmq.core.errors import (
    AccessRefusedError,
    BrokerError,
    OutcomeUnknownError,
    PreconditionFailedError,
    UnavailableError,
)
from warrenmq.core.forwarding.proxy.consuming import REQUEUE, Receipt
from warrenmq.core.forwarding.proxy.handle import Fetched, QueueHandle
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.message import Message
from warrenmq.core.message.scan import PropertyScan, copy_keys, string_at, without_bcc
from warrenmq.core.routing.history import blind_copy_history
from warrenmq.protocols.amqp091.codec.arguments import short_string
from warrenmq.protocols.amqp091.codec.errors import FrameError
from warrenmq.server.broker import RunningBroker

# The messages of one fetch are all in memory at once, so it ends early at either of these.
FETCH_MAX_BYTES: Final = 32 * 1024 * 1024
FETCH_MAX_MESSAGES: Final = 10_000
# What a content header's frame takes besides the properties.
_HEADER_FRAME_BYTES: Final = 20
# A publish goes to this many queues in a turn.
_QUEUES_AT_ONCE: Final = 128


class Confirmation(Publisher):
    """Hands one message to one queue. `accepted` resolves to the queue's answer."""

    def __init__(self, handle: QueueHandle, message: Message) -> None:
        self.accepted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._handle = handle
        # Whether a refusal came from losing the queue's nodes, which may have stored the message.
        self.is_in_doubt = False
        handle.publish(message, self, 1)

    def confirm(self, tag: int, accepted: bool) -> None:
        self.is_in_doubt = not accepted and self._handle.is_unavailable()
        if not self.accepted.cancelled():
            self.accepted.set_result(accepted)


class Borrowed:
    """Messages taken from a queue and not yet settled."""

    def __init__(self, handle: QueueHandle) -> None:
        self._handle = handle
        self._unsettled: dict[Receipt, None] = {}
        self._is_open = True

    async def take(self) -> Fetched:
        answer: asyncio.Future[Fetched | BrokerError] = asyncio.get_running_loop().create_future()

        def arrived(result: Fetched | BrokerError) -> None:
            if isinstance(result, Fetched) and result.message is not None:
                self._unsettled[result.receipt] = None
                # Whoever asked has given up meanwhile.
                if not self._is_open:
                    self.settle(result.receipt, REQUEUE)
            if not answer.cancelled():
                answer.set_result(result)

        self._handle.get(arrived)
        result = await answer
        if isinstance(result, BrokerError):
            raise result
        return result

    def settle(self, receipt: Receipt, verdict: int) -> None:
        del self._unsettled[receipt]
        receipt.settle(verdict)

    def give_back(self) -> None:
        self._is_open = False
        for receipt in list(self._unsettled):
            self.settle(receipt, REQUEUE)


@contextmanager
def borrowing(handle: QueueHandle) -> Iterator[Borrowed]:
    """However the block ends, what it has not settled goes back to the queue."""
    borrowed = Borrowed(handle)
    try:
        yield borrowed
    finally:
        borrowed.give_back()


async def fetch(actor: Actor, name: str, count: int, verdict: int) -> list[Fetched]:
    """Up to `count` messages from the head of a queue, all then settled with `verdict`."""
    broker, queue = actor.broker, actor.open_queue("read", name)
    taken: list[Fetched] = []
    weight = 0
    with borrowing(broker.queues.handle(queue)) as borrowed:
        while len(taken) < min(count, FETCH_MAX_MESSAGES) and weight < FETCH_MAX_BYTES:
            fetched = await borrowed.take()
            if fetched.message is None:
                break
            taken.append(fetched)
            weight += fetched.message.weight
        # Nothing is awaited from here on: a timeout must not lose what has been acknowledged.
        for fetched in taken:
            borrowed.settle(fetched.receipt, verdict)
    broker.clients.statistics.count_get(queue, len(taken), True)
    return taken


async def publish(actor: Actor, exchange: str, key: bytes, properties: bytes, body: bytes) -> bool:
    """Returns whether the message was routed, once each of its queues has confirmed it."""
    broker = actor.broker
    actor.check("write", "exchange", exchange)
    if require_exchange(broker.catalog, actor.vhost, exchange).internal:
        subject = exchange_name(actor.vhost, exchange)
        raise AccessRefusedError(f"cannot publish to internal {subject}")
    message, keys = _compose(actor, exchange, key, properties, body)
    check_no_alarm(broker)
    queues = broker.router.route(actor.vhost, exchange, keys, message.properties)
    if not queues and not broker.changes.is_current():
        raise UnavailableError("this node is cut off, and may not know of every binding")
    broker.clients.statistics.count_publish(actor.vhost, exchange, queues)
    confirmations = []
    for queue in queues:
        confirmations.append(Confirmation(broker.queues.handle(queue), message))
        if len(confirmations) % _QUEUES_AT_ONCE == 0:
            await asyncio.sleep(0)
    refusals = [each async for each in in_slices(confirmations) if not await each.accepted]
    if any(each.is_in_doubt for each in refusals):
        raise OutcomeUnknownError("a queue's nodes are down: it may or may not have the message")
    if refusals:
        raise PreconditionFailedError("Unable to publish message. Check queue limits.")
    return bool(queues)


def check_no_alarm(broker: RunningBroker) -> None:
    if broker.alarms.by_node:
        nodes = ", ".join(sorted(broker.alarms.by_node))
        raise UnavailableError(f"publishing is blocked by a resource alarm on {nodes}")


def scan_content(broker: RunningBroker, properties: bytes, body: bytes) -> PropertyScan:
    """Refuses a message that is malformed or too large."""
    size_max = broker.clients.settings.max_message_size
    if len(body) > size_max:
        raise PreconditionFailedError(
            f"message size {len(body)} is larger than configured max size {size_max}"
        )
    # Properties cannot span frames, so larger ones would break each consumer that got them.
    frame_max = broker.clients.settings.frame_max
    if frame_max and len(properties) + _HEADER_FRAME_BYTES > frame_max:
        raise PreconditionFailedError(f"the properties do not fit in a frame of {frame_max} bytes")
    scan = PropertyScan()
    try:
        scan.read(properties)
    except FrameError as error:
        raise PreconditionFailedError(str(error)) from None
    return scan


def _compose(
    actor: Actor, exchange: str, key: bytes, properties: bytes, body: bytes
) -> tuple[Message, list[bytes]]:
    """The message as queues take it, and all the keys that it is routed by."""
    check_routing_key(key)
    scan = scan_content(actor.broker, properties, body)
    if scan.direct_reply_at:
        raise PreconditionFailedError("fast reply consumer does not exist")
    if scan.user_id_at:
        _check_user_id(actor, string_at(properties, scan.user_id_at).decode())
    keys, blind_keys = [key], []
    if scan.copies_at:
        blind_keys = copy_keys(properties, scan.copies_at, "BCC")
        keys += copy_keys(properties, scan.copies_at, "CC") + blind_keys
        properties = without_bcc(properties, scan.copies_at)
    for each in keys:
        actor.check_topic("write", exchange, each)
    address = short_string(exchange.encode()) + short_string(key)
    history = blind_copy_history(blind_keys)
    message = Message(
        address, properties, body, scan.persistent, scan.priority, scan.ttl_ms, history
    )
    return message, keys


def _check_user_id(actor: Actor, claimed: str) -> None:
    user = actor.broker.catalog.users.get(actor.user)
    if claimed != actor.user and (user is None or "impersonator" not in user.tags):
        raise PreconditionFailedError(
            f"user_id property set to '{claimed}' but authenticated user was '{actor.user}'"
        )
