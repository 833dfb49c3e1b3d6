"""The actions that move, copy or delete chosen messages, a batch at a time."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Final

from msgspec import Meta, Struct

from warrenmq.admin.browsing.destinations import Destinations
from warrenmq.admin.browsing.report import (
    OUT_OF_TIME,
    SOURCE_DOWN,
    UNANSWERED,
    Tally,
    TransferReport,
    audited_tally,
)
from warrenmq.admin.browsing.source import Position, Source
from warrenmq.admin.messages import check_no_alarm
from warrenmq.admin.reach import running
from warrenmq.core.catalog.checks import require_queue
from warrenmq.core.errors import BrokerError, PreconditionFailedError
from warrenmq.core.forwarding.browsing.records import Criteria, Outcome, Search
from warrenmq.core.forwarding.browsing.transfer import (
    COPIED,
    DELETED,
    IN_DOUBT,
    MOVED,
    SKIPPED,
    Destination,
    Transfer,
)
from warrenmq.core.message.message import Message
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

IDS_MAX: Final = 1_000
# This many are out of their queue at a time, and a failure can leave no more in doubt.
BATCH_MESSAGES: Final = 250
# After this a call stops and says how far it came. With the wait for its last batch, that is
# before its caller stops waiting.
CALL_SECONDS: Final = 20.0
_BATCH_SECONDS: Final = 35.0
# Publishers can forge any number of sources, so a call also stops at this many kinds of outcome.
_OUTCOMES_MAX: Final = 1_000

_DestinationOf = Callable[[Message], Destination | Outcome]


class MessageChoice(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Messages by their ids, or else the first `count` that match, from `after` on."""

    ids: Annotated[list[str], Meta(max_length=IDS_MAX)] | None = None
    # The fields of `Criteria` that are given. With none, every message matches.
    matching: dict[str, str] | None = None
    count: Annotated[int, Meta(ge=0)] | None = None
    after: str = ""
    # How long a search goes on before it says how far it came. It always does one batch.
    seconds: Annotated[float, Meta(ge=0, le=CALL_SECONDS)] = CALL_SECONDS


async def move_messages(
    node: NodeServer, vhost: str, name: str, to: str, choice: MessageChoice
) -> TransferReport:
    return await _send(running(node), vhost, name, to, choice, MOVED)


async def copy_messages(
    node: NodeServer, vhost: str, name: str, to: str, choice: MessageChoice
) -> TransferReport:
    return await _send(running(node), vhost, name, to, choice, COPIED)


async def delete_messages(
    node: NodeServer, vhost: str, name: str, choice: MessageChoice, delayed: bool = False
) -> TransferReport:
    """They are not dead-lettered. With `delayed`, they are those that wait in an exchange."""
    broker = running(node)
    source = Source(broker, vhost, name, delayed)
    key = "messages.delayed.deleted" if delayed else "messages.deleted"
    with audited_tally(key, vhost=vhost, name=name) as tally:
        await TransferRun(broker, source, DELETED, lambda _: Outcome(DELETED), tally).run(choice)
    return tally.report


async def _send(
    broker: RunningBroker, vhost: str, name: str, to: str, choice: MessageChoice, goal: str
) -> TransferReport:
    source = Source(broker, vhost, name)
    destination = require_queue(broker.catalog, vhost, to)
    if destination.id == source.queue.id:
        raise PreconditionFailedError("the destination must be another queue")
    settings = broker.catalog.settings_of(destination)
    if settings.message_ttl_ms == 0 and settings.dead_letter_exchange is None:
        raise PreconditionFailedError(
            f"queue '{to}' has a message TTL of 0 and no dead letter exchange, "
            "so it would drop what no consumer takes at once"
        )
    destination_of = partial(Destinations(broker, vhost).named, to)
    with audited_tally(f"messages.{goal}", vhost=vhost, name=name, to=to) as tally:
        await TransferRun(broker, source, goal, destination_of, tally).run(choice)
    return tally.report


class TransferRun:
    """One call's work. Once anything has been done, trouble goes into the report."""

    def __init__(
        self,
        broker: RunningBroker,
        source: Source,
        goal: str,
        destination_of: _DestinationOf,
        tally: Tally,
        *,
        only_if_room: bool = True,
        lists_every_outcome: bool = True,
    ) -> None:
        """To list every outcome, it has to stop when there are too many kinds."""
        self._broker = broker
        self._source = source
        self._goal = goal
        self._destination_of = destination_of
        self._tally = tally
        self._only_if_room = only_if_room
        self._lists_every_outcome = lists_every_outcome
        self._deadline = time.monotonic() + CALL_SECONDS
        self._has_failed = False

    async def run(self, choice: MessageChoice) -> None:
        self._check_alarms()
        if choice.ids is not None and choice == MessageChoice(ids=choice.ids):
            await self._by_id(choice.ids)
        elif choice.ids is None and choice.matching is not None:
            criteria = _criteria_of(choice.matching)
            self._source.check(criteria)
            start = self._source.position_of(choice.after)
            await self._by_search(criteria, start, choice.count, choice.seconds)
        else:
            raise PreconditionFailedError(
                "choose messages either by ids alone, or by what they match"
            )

    async def _by_id(self, names: list[str]) -> None:
        by_partition: dict[int, set[int]] = {}
        for position in map(self._source.message_at, names):
            by_partition.setdefault(position.partition, set()).add(position.id)
        for partition, chosen in sorted(by_partition.items()):
            untried = await self._carry(partition, sorted(chosen))
            self._add(partition, dict.fromkeys(untried, Outcome(SKIPPED, "", OUT_OF_TIME)))

    async def _by_search(
        self, criteria: Criteria, start: Position, count: int | None, seconds: float
    ) -> None:
        """It ends at what was the last message, or those that die again would go round for ever."""
        source, report = self._source, self._tally.report
        position: Position | None = start
        ends_at = time.monotonic() + seconds
        while position and count != 0:
            if self._has_failed:
                self._tally.note("stopped there: later messages were not looked at")
                break
            if self._is_spent() or (position is not start and time.monotonic() >= ends_at):
                report.next = source.name_of(position)
                when = "with a full report" if self._is_report_full() else f"after {seconds:g} s"
                report.reason = f"stopped {when}: ask again for the rest"
                break
            partition, limit = position.partition, min(count or BATCH_MESSAGES, BATCH_MESSAGES)
            try:
                self._check_alarms()
                found, position = await source.search(position, Search(criteria, limit))
            except BrokerError as error:
                if not report.outcomes:
                    raise
                self._tally.note(str(error))
                break
            ids = [message.id for message in found.messages]
            if untried := await self._carry(partition, ids):
                position = Position(partition, untried[0] - 1, found.through_id)
            count = count and count - len(ids) + len(untried)
        report.problems += source.problems

    async def _carry(self, partition: int, ids: list[int]) -> list[int]:
        """Gives each id an outcome, and returns those that there was no time for."""
        proxy = self._source.parts[partition]
        while ids and not self._is_spent():
            batch = ids[:BATCH_MESSAGES]
            ended: asyncio.Future[BrokerError | None] = asyncio.get_running_loop().create_future()
            transfer = Transfer(
                self._broker.catalog,
                proxy,
                self._goal,
                self._destination_of,
                ended.set_result,
                self._only_if_room,
            )
            transfer.start(batch)
            # This never cancels it: what is confirmed later must still leave the queue.
            await asyncio.wait([ended], timeout=_BATCH_SECONDS)
            outcomes = transfer.outcomes
            if not ended.done():
                outcomes = dict.fromkeys(batch, Outcome(IN_DOUBT, "", UNANSWERED))
                self._has_failed = True
            elif error := ended.result():
                outcomes = dict.fromkeys(ids, Outcome(SKIPPED, "", SOURCE_DOWN))
                self._tally.note(str(error))
                self._has_failed = True
            self._add(partition, outcomes)
            ids = ids[len(outcomes) :]
        return ids

    def _is_spent(self) -> bool:
        return self._is_report_full() or time.monotonic() > self._deadline

    def _is_report_full(self) -> bool:
        return self._lists_every_outcome and len(self._tally.report.outcomes) >= _OUTCOMES_MAX

    def _add(self, partition: int, outcomes: dict[int, Outcome]) -> None:
        for message_id in sorted(outcomes):
            name = self._source.name_of(Position(partition, message_id))
            self._tally.add(outcomes[message_id], name)

    def _check_alarms(self) -> None:
        # Deleting is one way out of an alarm.
        if self._goal != DELETED:
            check_no_alarm(self._broker)


def _criteria_of(given: dict[str, str]) -> Criteria:
    """A script's empty variable must not turn into every message."""
    for name, value in given.items():
        if name not in Criteria.__struct_fields__:
            known = ", ".join(Criteria.__struct_fields__)
            raise PreconditionFailedError(f"'{name[:80]}' is none of the criteria: {known}")
        if not value.strip():
            raise PreconditionFailedError(f"{name} is empty: give it a value, or leave it out")
    return Criteria(**given)


ACTIONS: Final = (move_messages, copy_messages, delete_messages)
