"""Publishing and getting messages without a connection: each call awaits its own outcome."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from warrenmq.admin.requests import authorized
from warrenmq.admin.slices import in_slices
from warrenmq.core.broker.routes import RoutedMessage
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.errors import (
    BrokerError,
    OutcomeUnknownError,
    PreconditionFailedError,
    UnavailableError,
)
from warrenmq.core.forwarding.proxy.consuming import REQUEUE, Receipt
from warrenmq.core.forwarding.proxy.handle import Fetched, QueueHandle
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.forwarding.proxy.queue_proxy import QueueProxy
from warrenmq.core.message.message import Message
from warrenmq.core.message.scan import (
    MalformedMessageError,
    PropertyScan,
)
from warrenmq.server.broker import RunningBroker

# The messages of one fetch are all in memory at once, so it ends early at either of these.
FETCH_MAX_BYTES: Final = 32 * 1024 * 1024
FETCH_MAX_MESSAGES: Final = 10_000
# What a content header's frame takes besides the properties.
_HEADER_FRAME_BYTES: Final = 20
# A publish goes to this many queues in a turn.
_QUEUES_AT_ONCE: Final = 128
# An error names this many of the queues that did not take a message.
_QUEUES_NAMED: Final = 5


class Confirmation(Publisher):
    """Hands one message to one queue. `accepted` resolves to the queue's answer."""

    def __init__(self, handle: QueueHandle, message: Message, only_if_room: bool = False) -> None:
        """`only_if_room` is for a `QueueProxy`, from feature level 2."""
        self.accepted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.handle = handle
        # Whether a refusal came from losing the queue's nodes, which may have stored the message.
        self.is_in_doubt = False
        if only_if_room:
            assert isinstance(handle, QueueProxy)
            handle.publish_batch({1: message}, self, True)
        else:
            handle.publish(message, self, 1)

    def confirm(self, tag: int, accepted: bool) -> None:
        self.is_in_doubt = not accepted and self.handle.is_unavailable()
        if not self.accepted.cancelled():
            self.accepted.set_result(accepted)


class UnsettledGets:
    """Messages taken from a queue and not yet settled."""

    def __init__(self, handle: QueueHandle, return_as: int = REQUEUE) -> None:
        self._handle = handle
        self._return_as = return_as
        self._receipts: dict[Receipt, None] = {}
        self._is_open = True

    async def take(self) -> Fetched:
        answer: asyncio.Future[Fetched | BrokerError] = asyncio.get_running_loop().create_future()

        def arrived(result: Fetched | BrokerError) -> None:
            if isinstance(result, Fetched) and result.message is not None:
                self._receipts[result.receipt] = None
                # Whoever asked has given up meanwhile.
                if not self._is_open:
                    self.settle(result.receipt, self._return_as)
            if not answer.cancelled():
                answer.set_result(result)

        self._handle.get(arrived)
        result = await answer
        if isinstance(result, BrokerError):
            raise result
        return result

    def settle(self, receipt: Receipt, outcome: int) -> None:
        del self._receipts[receipt]
        receipt.settle(outcome)

    def requeue_all(self) -> None:
        self._is_open = False
        for receipt in list(self._receipts):
            self.settle(receipt, self._return_as)


@contextmanager
def getting_from(handle: QueueHandle) -> Iterator[UnsettledGets]:
    """However the block ends, what it has not settled goes back to the queue."""
    unsettled = UnsettledGets(handle)
    try:
        yield unsettled
    finally:
        unsettled.requeue_all()


async def fetch(session: VhostSession, name: str, count: int, outcome: int) -> list[Fetched]:
    """Up to `count` messages from the head of a queue, all then settled with `outcome`."""
    handle = await authorized(lambda: session.open_queue(name))
    taken: list[Fetched] = []
    weight = 0
    with getting_from(handle) as unsettled:
        while len(taken) < min(count, FETCH_MAX_MESSAGES) and weight < FETCH_MAX_BYTES:
            fetched = await unsettled.take()
            if fetched.message is None:
                break
            taken.append(fetched)
            weight += fetched.message.weight
            session.show_delivery(handle.queue, fetched.message, fetched.redelivered, 0)
        # Nothing is awaited from here on: a timeout must not lose what has been acknowledged.
        for fetched in taken:
            unsettled.settle(fetched.receipt, outcome)
    session.broker.statistics.count_get(handle.queue, len(taken), True)
    return taken


async def publish(
    broker: RunningBroker, session: VhostSession, address: bytes, properties: bytes, body: bytes
) -> bool:
    """Returns whether the message was routed, once each of its queues has confirmed it."""

    def route_message() -> RoutedMessage:
        route = session.route_to(address)
        scan = scan_content(session.broker.settings, properties, body)
        check_no_alarm(broker)
        return session.route_message(route, scan, properties, body, b"")

    routed = await authorized(route_message)
    if not routed.reaches_queue() and not broker.changes.is_current():
        raise UnavailableError("this node is cut off, and may not know of every binding")
    session.broker.statistics.count_publish(session.vhost, [each.queue for each in routed.handles])
    session.show_publish(routed, 0)
    confirmations = []
    for handle in routed.handles:
        confirmations.append(Confirmation(handle, routed.message))
        if len(confirmations) % _QUEUES_AT_ONCE == 0:
            await asyncio.sleep(0)
    refusals = [each async for each in in_slices(confirmations) if not await each.accepted]
    if refusals:
        raise _refusal(refusals, len(confirmations))
    return routed.reaches_queue()


def _refusal(refusals: list[Confirmation], queues: int) -> BrokerError:
    """Says where the message is, so that nobody repeats one that some queues have taken."""
    doubtful = [each for each in refusals if each.is_in_doubt]
    refused = [each for each in refusals if not each.is_in_doubt]
    parts = []
    if taken := queues - len(refusals):
        parts.append(
            f"{taken} of {queues} queues took the message, and would get it twice if it were "
            "published again."
        )
    elif not doubtful:
        parts.append("Unable to publish message. Check queue limits.")
    if refused:
        parts.append(f"It was refused by {_names_of(refused)}.")
    if doubtful:
        parts.append(f"It may or may not be in {_names_of(doubtful)}, whose nodes are down.")
    return (OutcomeUnknownError if doubtful else PreconditionFailedError)(" ".join(parts))


def _names_of(confirmations: list[Confirmation]) -> str:
    names = ", ".join(f"'{each.handle.queue.name}'" for each in confirmations[:_QUEUES_NAMED])
    others = len(confirmations) - _QUEUES_NAMED
    return f"{names} and {others} more" if others > 0 else names


def check_no_alarm(broker: RunningBroker) -> None:
    if broker.alarms.by_node:
        nodes = ", ".join(sorted(broker.alarms.by_node))
        raise UnavailableError(f"publishing is blocked by a resource alarm on {nodes}")


def scan_content(settings: ClientSettings, properties: bytes, body: bytes) -> PropertyScan:
    """Refuses a message that is malformed or too large."""
    size_max = settings.max_message_size
    if len(body) > size_max:
        raise PreconditionFailedError(
            f"message size {len(body)} is larger than configured max size {size_max}"
        )
    # Properties cannot span frames, so larger ones would break each consumer that got them.
    frame_max = settings.frame_max
    if frame_max and len(properties) + _HEADER_FRAME_BYTES > frame_max:
        raise PreconditionFailedError(f"the properties do not fit in a frame of {frame_max} bytes")
    scan = PropertyScan()
    try:
        scan.read(properties)
    except MalformedMessageError as error:
        raise PreconditionFailedError(str(error)) from None
    return scan
