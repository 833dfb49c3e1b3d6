"""Moves dead letters back to the queues that they died in."""

import time
from typing import Final

from msgspec.structs import replace

from warrenmq.admin.browsing.destinations import Destinations
from warrenmq.admin.browsing.report import UNCHECKED_LIMIT, Tally, TransferReport, audited_tally
from warrenmq.admin.browsing.source import Source
from warrenmq.admin.browsing.transfers import (
    BATCH_MESSAGES,
    CALL_SECONDS,
    MessageChoice,
    TransferRun,
)
from warrenmq.admin.messages import Confirmation, UnsettledGets, check_no_alarm
from warrenmq.admin.reach import outcome, running
from warrenmq.core.catalog.checks import require_queue
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.browsing.records import Outcome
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
    """With nothing chosen, all are tried. Those that cannot go back stay as they are."""
    broker = running(node)
    if choice.ids is None and choice.matching is None:
        choice = replace(choice, matching={})
    is_plain = choice == MessageChoice(matching={}, count=choice.count, seconds=choice.seconds)
    with audited_tally("queue.replayed", vhost=vhost, name=name) as tally:
        if broker.catalog.level < LEVEL_0_2 and is_plain:
            queue = require_queue(broker.catalog, vhost, name)
            await _ReplayByGets(broker, queue, tally).run(choice.count)
        else:
            source, destinations = Source(broker, vhost, name), Destinations(broker, vhost)
            await TransferRun(broker, source, MOVED, destinations.where_it_died, tally).run(choice)
    return tally.report


class _ReplayByGets:
    """For a cluster that may have leaders of release 0.1.0, which give out only their heads."""

    def __init__(self, broker: RunningBroker, queue: Queue, tally: Tally) -> None:
        self._broker = broker
        self._handle = broker.queues.handle(queue)
        self._destinations = Destinations(broker, queue.vhost)
        # No client has seen them, so their return must not count towards a delivery limit.
        self._unsettled = UnsettledGets(self._handle, RELEASE)
        self._tally = tally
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
        if is_limited and settings.overflow != "reject-publish":
            self._tally.add(Outcome(SKIPPED, queue.name, UNCHECKED_LIMIT))
            return
        self._sent.append((queue, Confirmation(destination.proxy, destination.message), receipt))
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
