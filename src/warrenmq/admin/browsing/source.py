"""A queue that is being browsed: its partitions in turn, and the names of places in it."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Final
from zlib import crc32

from msgspec.structs import replace

from warrenmq.admin.reach import outcome
from warrenmq.core.catalog.checks import require_exchange, require_queue, require_vhost
from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.catalog.parts import DELAYED, hidden_queue_of, parts_of
from warrenmq.core.catalog.wording import exchange_name
from warrenmq.core.errors import NotFoundError, PreconditionFailedError
from warrenmq.core.forwarding.browsing import records
from warrenmq.core.forwarding.browsing.records import Criteria, Found, Search
from warrenmq.core.log.queue_log import EPOCH_SHIFT
from warrenmq.server.broker import RunningBroker

_QUEUE_STATES: Final = (records.READY, records.UNACKED, records.DEAD)
# Looking for a longer text could take a step of a search far beyond its millisecond.
CRITERION_MAX_BYTES: Final = 1024

_NAME: Final = re.compile(r"([0-9a-f]{6})-(\d{1,4})-(\d{1,6})-(\d{1,12})(?:-(\d{1,18}))?", re.ASCII)


@dataclass(frozen=True)
class Position:
    """A message in a partition, or the place just after it."""

    partition: int = 0
    id: int = 0
    # The last id that counts in this partition; 0 for whatever it has.
    through_id: int = 0


class Source:
    def __init__(self, broker: RunningBroker, vhost: str, name: str, delayed: bool = False) -> None:
        """With `delayed`, it is the waiting messages of the exchange of that name."""
        catalog = broker.catalog
        require_vhost(catalog, vhost)
        if catalog.level < LEVEL_0_2:
            raise PreconditionFailedError(f"browsing and choosing messages needs {NEEDS_UPGRADE}")
        if delayed:
            exchange = require_exchange(catalog, vhost, name)
            if exchange.kind != DELAYED:
                raise PreconditionFailedError(f"{exchange_name(vhost, name)} delays no messages")
            self.queue = hidden_queue_of(exchange)
        else:
            self.queue = require_queue(catalog, vhost, name)
        self._is_delayed = delayed
        self.parts = [broker.queues.handle_of_part(part) for part in parts_of(self.queue)]
        # Why each partition that was passed over could not be reached.
        self.problems: list[str] = []
        # A queue that is declared again uses the same ids, for other messages.
        self._tag = f"{crc32(str(self.queue.id).encode()) & 0xFFFFFF:06x}"

    def name_of(self, position: Position) -> str:
        epoch, counter = divmod(position.id, 1 << EPOCH_SHIFT)
        through = f"-{position.through_id}" if position.through_id else ""
        return f"{self._tag}-{position.partition}-{epoch}-{counter}{through}"

    def position_of(self, name: str) -> Position:
        """The empty name is the start."""
        if not name:
            return Position()
        match = _NAME.fullmatch(name)
        if match is None:
            raise PreconditionFailedError(f"'{name[:80]}' is not the id of a message")
        partition, epoch, counter, through_id = (int(each or 0) for each in match.groups()[1:])
        if match[1] != self._tag or partition >= len(self.parts):
            raise PreconditionFailedError(
                f"message {name} is of another queue, or of an earlier one of this name"
            )
        return Position(partition, (epoch << EPOCH_SHIFT) + counter, through_id)

    def message_at(self, name: str) -> Position:
        position = self.position_of(name)
        if not position.id:
            raise PreconditionFailedError(f"'{name}' is not the id of a message")
        return position

    def check(self, criteria: Criteria) -> None:
        """Refuses what could never match, as an empty answer would mislead."""
        states = (records.DELAYED,) if self._is_delayed else _QUEUE_STATES
        if criteria.state and criteria.state not in states:
            waits = "Delayed messages wait in their exchange, not in a queue"
            hint = f". {waits}" if criteria.state == records.DELAYED else ""
            raise PreconditionFailedError(
                f"the state must be {' or '.join(states)}, not '{criteria.state[:80]}'{hint}"
            )
        if criteria.header.startswith("="):
            raise PreconditionFailedError("a header is given as NAME, or as NAME=VALUE")
        for name in criteria.__struct_fields__:
            if len(getattr(criteria, name).encode()) > CRITERION_MAX_BYTES:
                raise PreconditionFailedError(f"{name} may be {CRITERION_MAX_BYTES} bytes at most")

    async def search(self, after: Position, search: Search) -> tuple[Found, Position | None]:
        """One request's worth, and where to go on unless that was the end."""
        search = replace(search, after_id=after.id, through_id=after.through_id)
        try:
            found: Found = await outcome(partial(self.parts[after.partition].browse, search))
        except NotFoundError as error:
            if len(self.parts) == 1:
                raise
            self.problems.append(str(error))
            found = Found([], [], 0, 0, 0)
        if found.last_id:
            return found, Position(after.partition, found.last_id, found.through_id)
        is_last = after.partition + 1 == len(self.parts)
        return found, None if is_last else Position(after.partition + 1)
