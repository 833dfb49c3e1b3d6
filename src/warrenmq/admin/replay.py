"""Moves dead letters back to the queues that they died in."""

import time
from functools import partial
from typing import Final

from msgspec.structs import replace

from warrenmq.admin.browsing.destinations import Destinations
from warrenmq.admin.browsing.report import (
    NO_DEATH,
    UNCHECKED_LIMIT,
    Tally,
    TransferReport,
    audited_tally,
    text_of,
)
from warrenmq.admin.browsing.source import Source
from warrenmq.admin.browsing.transfers import (
    BATCH_MESSAGES,
    CALL_SECONDS,
    MessageChoice,
    TransferRun,
)
from warrenmq.admin.messages import Confirmation, UnsettledGets, check_no_alarm
from warrenmq.admin.reach import outcome, running
from warrenmq.core.catalog.checks import require_queue, require_vhost
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.forwarding.browsing.records import READY, Outcome
from warrenmq.core.forwarding.browsing.transfer import (
    DESTINATION_DOWN,
    FULL,
    IN_DOUBT,
    MISSING,
    MOVED,
    SKIPPED,
)
from warrenmq.core.forwarding.proxy.consuming import ACK, Receipt
from warrenmq.core.message.message import Message
from warrenmq.core.queues.control import QueueStatus
from warrenmq.core.queues.rules import RELEASE
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

_BATCH_BYTES: Final = 4 * 1024 * 1024


async def replay(node: NodeServer, vhost: str, name: str, choice: MessageChoice) -> TransferReport:
    """Those that cannot go back stay as they are.

    With nothing chosen, it takes the ready messages and answers as release 0.1.0 did.
    """
    with audited_tally("queue.replayed", vhost=vhost, name=name) as tally:
        if _is_unchosen(choice):
            tally.reason_of = partial(_former_reason, vhost)
        await _replay(node, vhost, name, choice, tally)
    if _is_unchosen(choice):
        # Its programs know no other count of what may still be here.
        tally.report.skipped += tally.report.in_doubt
    return tally.report


async def _replay(
    node: NodeServer, vhost: str, name: str, choice: MessageChoice, tally: Tally
) -> None:
    broker, only_if_room = running(node), node.config.replays_only_if_room
    is_unchosen = _is_unchosen(choice)
    if choice.ids is None and not (choice.matching or choice.after):
        require_vhost(broker.catalog, vhost)
        queue = require_queue(broker.catalog, vhost, name)
        has_priorities = broker.catalog.settings_of(queue).max_priority > 0
        # A search goes by age, but this count is of those that a consumer would get first.
        goes_by_priority = is_unchosen and choice.count is not None and has_priorities
        if goes_by_priority or broker.catalog.level < LEVEL_0_2:
            await _ReplayByGets(broker, queue, tally, only_if_room).run(choice.count)
            return
    await TransferRun(
        broker,
        Source(broker, vhost, name),
        MOVED,
        Destinations(broker, vhost).where_it_died,
        tally,
        only_if_room=only_if_room,
        # A caller that knows no `next` would never get past that many.
        lists_every_outcome=not is_unchosen,
    ).run(replace(choice, matching={"state": READY}) if is_unchosen else choice)


def _is_unchosen(choice: MessageChoice) -> bool:
    return choice.ids is None and choice.matching is None


def _former_reason(vhost: str, result: Outcome) -> str:
    """In the words of release 0.1.0, where that had any."""
    if result.cause == NO_DEATH:
        return "the message has no x-death header that says where it died"
    if result.cause == MISSING:
        return f"no {queue_name(vhost, result.queue)}"
    if result.cause in (FULL, DESTINATION_DOWN):
        return f"{queue_name(vhost, result.queue)} refused the message"
    return text_of(result)


class _ReplayByGets:
    """Takes from the head, which is all that a leader of release 0.1.0 gives out."""

    def __init__(
        self, broker: RunningBroker, queue: Queue, tally: Tally, only_if_room: bool
    ) -> None:
        self._broker = broker
        self._handle = broker.queues.handle(queue)
        self._destinations = Destinations(broker, queue.vhost)
        # No client has seen them, so their return must not count towards a delivery limit.
        self._unsettled = UnsettledGets(self._handle, RELEASE)
        self._tally = tally
        self._only_if_room = only_if_room
        self._sent: list[tuple[Queue, Confirmation, Receipt]] = []
        self._weight = 0

    async def run(self, count: int | None) -> None:
        check_no_alarm(self._broker)
        status: QueueStatus = await outcome(self._handle.inspect)
        # No more than are there now, or messages that die again at once would go round for ever.
        wanted = status.ready if count is None else min(count, status.ready)
        deadline = time.monotonic() + CALL_SECONDS
        try:
            for _ in range(wanted):
                fetched = await self._unsettled.take()
                if fetched.message is None:
                    break
                self._send(fetched.message, fetched.receipt)
                if len(self._sent) >= BATCH_MESSAGES or self._weight >= _BATCH_BYTES:
                    await self._settle()
                if time.monotonic() > deadline:
                    self._tally.note(f"stopped after {CALL_SECONDS:g} s: ask again for the rest")
                    break
            await self._settle()
        finally:
            self._unsettled.requeue_all()
        await outcome(self._handle.sync)

    def _send(self, letter: Message, receipt: Receipt) -> None:
        destination = self._destinations.where_it_died(letter)
        if isinstance(destination, Outcome):
            self._tally.add(destination)
            return
        queue = destination.proxy.queue
        settings = self._broker.catalog.settings_of(queue)
        is_limited = settings.max_length is not None or settings.max_length_bytes is not None
        # An older leader would drop its head to make room, or dead-letter what it refuses.
        leader_checks = self._only_if_room and self._broker.catalog.level >= LEVEL_0_2
        is_unsafe = is_limited and settings.overflow != "reject-publish" and not leader_checks
        if is_unsafe and self._only_if_room:
            self._tally.add(Outcome(SKIPPED, queue.name, UNCHECKED_LIMIT))
            return
        confirmation = Confirmation(destination.proxy, destination.message, leader_checks)
        self._sent.append((queue, confirmation, receipt))
        self._weight += letter.weight

    async def _settle(self) -> None:
        sent, self._sent, self._weight = self._sent, [], 0
        for queue, confirmation, receipt in sent:
            is_accepted = await confirmation.accepted
            # A queue that was deleted meanwhile confirms too.
            if queue.id not in self._broker.catalog.placements:
                self._tally.add(Outcome(SKIPPED, queue.name, MISSING))
            elif is_accepted:
                self._unsettled.settle(receipt, ACK)
                self._tally.add(Outcome(MOVED, queue.name))
            elif confirmation.is_in_doubt:
                self._tally.add(Outcome(IN_DOUBT, queue.name, DESTINATION_DOWN))
            else:
                self._tally.add(Outcome(SKIPPED, queue.name, FULL))


ACTIONS: Final = (replay,)
