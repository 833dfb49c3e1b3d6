"""Moves dead letters back to the queues that they died in.

A message leaves the dead letter queue only after its old queue has confirmed it, so a failure
half-way can repeat a message but never lose one.
"""

import time
from typing import Final

from msgspec import Struct

from warrenmq.admin.audit import audited
from warrenmq.admin.messages import Confirmation, UnsettledGets, check_no_alarm, getting_from
from warrenmq.admin.reach import outcome
from warrenmq.admin.requests import authorized
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog.checks import require_queue
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import NotFoundError, PreconditionFailedError
from warrenmq.core.forwarding.proxy.consuming import ACK, Receipt
from warrenmq.core.message.message import NO_TTL, Message, join_address
from warrenmq.core.message.properties import headers_of, without_header
from warrenmq.core.message.tables import Field, decode_fields, find_field, split_array
from warrenmq.core.queues.control import QueueStatus
from warrenmq.server.broker import RunningBroker

# This much is sent before its confirms are awaited.
_BATCH_MESSAGES: Final = 200
_BATCH_BYTES: Final = 4 * 1024 * 1024
# After this, a replay stops and says how far it came, before its caller stops waiting.
_REPLAY_SECONDS: Final = 20.0


class ReplayReport(Struct):
    moved: int = 0
    skipped: int = 0
    # Why the last one was skipped, or why the replay ended early.
    reason: str = ""


@audited("queue.replayed", "name", "count")
async def replay(
    broker: RunningBroker, session: VhostSession, name: str, count: int | None
) -> ReplayReport:
    """Those of the first `count` messages that cannot go back stay where they are."""
    handle = await authorized(lambda: session.open_queue(name))
    # Putting a message straight into a queue is what the default exchange does.
    await authorized(lambda: session.check("write", "exchange", ""))
    check_no_alarm(broker)
    status: QueueStatus = await outcome(handle.inspect)
    # No more than are there now, or messages that die again at once would go round for ever.
    wanted = status.ready if count is None else min(count, status.ready)
    deadline = time.monotonic() + _REPLAY_SECONDS
    with getting_from(handle) as unsettled:
        replayer = _Replayer(session, unsettled)
        for _ in range(wanted):
            fetched = await unsettled.take()
            if fetched.message is None:
                break
            replayer.send(fetched.message, fetched.receipt)
            if replayer.is_full() and not await replayer.settle():
                break
            if time.monotonic() > deadline:
                replayer.report.reason = (
                    f"stopped after {_REPLAY_SECONDS:g} s: ask again for the rest"
                )
                break
        await replayer.settle()
    await outcome(handle.sync)
    return replayer.report


class _Replayer:
    def __init__(self, session: VhostSession, unsettled: UnsettledGets) -> None:
        self.report = ReplayReport()
        self._broker = session.broker
        self._vhost = session.vhost
        self._unsettled = unsettled
        self._sent: list[tuple[Queue, Confirmation, Receipt]] = []
        self._weight = 0

    def send(self, message: Message, receipt: Receipt) -> None:
        try:
            name, restored = _restored(message)
            queue = require_queue(self._broker.catalog, self._vhost, name)
        except NotFoundError as error:
            self._skip(str(error))
            return
        confirmation = Confirmation(self._broker.queues.handle(queue), restored)
        self._sent.append((queue, confirmation, receipt))
        self._weight += restored.weight

    def is_full(self) -> bool:
        return len(self._sent) >= _BATCH_MESSAGES or self._weight >= _BATCH_BYTES

    async def settle(self) -> bool:
        """Acknowledge what is confirmed. Returns whether that was everything."""
        sent, self._sent, self._weight = self._sent, [], 0
        skipped_before = self.report.skipped
        for queue, confirmation, receipt in sent:
            # A queue that was deleted meanwhile confirms too.
            if await confirmation.accepted and queue.id in self._broker.catalog.queues_by_id:
                self._unsettled.settle(receipt, ACK)
                self.report.moved += 1
            elif confirmation.is_in_doubt:
                subject = queue_name(queue.vhost, queue.name)
                self._skip(f"{subject} is down, and may or may not have a copy of the message")
            else:
                self._skip(f"{queue_name(queue.vhost, queue.name)} refused the message")
        return self.report.skipped == skipped_before

    def _skip(self, reason: str) -> None:
        self.report.skipped += 1
        self.report.reason = reason


def _restored(message: Message) -> tuple[str, Message]:
    """The queue that it last died in, and the message with the address that it had there."""
    # Any client can send an x-death header, so nothing about its shape is certain.
    try:
        latest = _first_of(find_field(headers_of(message.properties), b"x-death"))
        death = decode_fields(latest.data)
        key = _first_of(death["routing-keys"])
        address = join_address(death["exchange"].data, key.data)
        queue = death["queue"].data.decode()
    except (KeyError, ValueError, PreconditionFailedError):
        raise NotFoundError("the message has no x-death header that says where it died") from None
    properties = without_header(message.properties, b"x-delivery-count")
    persistent, priority = message.persistent, message.priority
    return queue, Message(address, properties, message.body, persistent, priority, NO_TTL)


def _first_of(array: Field | None) -> Field:
    if array is None or array.tag != "A" or not array.data:
        raise ValueError("not an array with something in it")
    return split_array(array.data)[0]
