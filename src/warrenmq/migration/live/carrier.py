"""Carries messages between the two sides: each queue's a turn at a time, the way they should go."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Final

from warrenmq.admin.migration.format import BatchResult, MigratedBatch, Remark
from warrenmq.client.errors import RefusedError
from warrenmq.migration.errors import ApiUnavailableError
from warrenmq.migration.live.direction import messages_to_carry
from warrenmq.migration.live.replies import ReplyPaths
from warrenmq.migration.live.side import LiveSide
from warrenmq.migration.live.syncing import TopologySync
from warrenmq.migration.live.topology import DIRECT_REPLY
from warrenmq.migration.live.twins import NEW, OLD
from warrenmq.migration.mover import QueueMover
from warrenmq.migration.source import SourceBroker, SourceQueue

# Of one queue, before the others have their turn.
_TURN_MAX_MESSAGES: Final = 2000
_RETRY_SECONDS: Final = 2.0
_RETURNS_MAX: Final = 3


@dataclass(frozen=True)
class _Load:
    origin: int
    queue: SourceQueue
    # The queue on the other side.
    destination: str
    count: int

    @property
    def key(self) -> tuple[int, str]:
        return self.origin, self.queue.name

    @property
    def may_be_broadcast(self) -> bool:
        """Then its answer may go to a queue that was declared a moment before it was sent."""
        is_private = self.destination != self.queue.name
        return (self.queue.auto_delete or is_private) and not self.destination.startswith(
            DIRECT_REPLY
        )


@dataclass
class _Inlet:
    """Where one queue's messages go."""

    side: LiveSide
    queue: str
    replies: ReplyPaths

    async def send(self, vhost: str, batch: MigratedBatch) -> BatchResult:
        await self.replies.prepare(batch.messages)
        return await self.side.send(MigratedBatch(self.queue, batch.messages))


class MessageCarrier:
    def __init__(self, old: LiveSide, new: LiveSide, sync: TopologySync) -> None:
        # By the side that they came from.
        self.carried: Counter[int] = Counter()
        self._sides = (old, new)
        self._sync = sync
        self._replies = (ReplyPaths(old, new, sync), ReplyPaths(new, old, sync))
        self._movers: dict[tuple[int, str], tuple[SourceBroker, SourceQueue, QueueMover]] = {}
        # Why a queue's messages did not go, and when to try again.
        self._refused: dict[tuple[int, str], tuple[str, float]] = {}
        # When each queue was last seen with a consumer on the old side.
        self._attended: dict[str, float] = {}

    @property
    def problems(self) -> list[Remark]:
        return [
            Remark(f"messages in queue '{name}' on the {('old', 'new')[side]} side", reason)
            for (side, name), (reason, _) in self._refused.items()
        ]

    async def carry(self, old_has_clients: bool, stop: asyncio.Event) -> bool:
        """One round, by the depths that were last measured. Returns whether more are waiting."""
        loads = self._plan(old_has_clients)
        self._forget_all_but({load.key for load in loads})
        now = time.monotonic()
        loads = [load for load in loads if self._refused.get(load.key, ("", 0.0))[1] <= now]
        if self._sync.is_quick and any(load.may_be_broadcast for load in loads):
            await self._sync.run()
        before = self.carried.total()
        for load in loads:
            if not stop.is_set():
                await self._carry(load, stop)
        for replies in self._replies:
            await replies.expire()
        return self.carried.total() - before >= _TURN_MAX_MESSAGES // 2

    def _plan(self, old_has_clients: bool) -> list[_Load]:
        old, new = self._sides
        now = time.monotonic()
        self._attended = {
            name: now if depth.consumers else self._attended.get(name, -math.inf)
            for name, depth in old.depths.items()
        }
        loads: list[_Load] = []
        for name, queue in old.topology.shared.items():
            is_paired = name in new.topology.shared and name not in self._sync.clashing_queues
            if not (is_paired and name in old.depths and name in new.depths):
                continue
            depths = (old.depths[name], new.depths[name])
            count = messages_to_carry(queue, *depths, now - self._attended[name], old_has_clients)
            if count > 0:
                loads.append(_Load(OLD, queue, name, count))
            elif count < 0:
                loads.append(_Load(NEW, new.topology.shared[name], name, -count))
        for origin, (here, there) in enumerate(((old, new), (new, old))):
            for name, stand_in in here.topology.stand_ins.items():
                depth = here.depths.get(stand_in.name)
                has_owner = name in there.topology.private or name.startswith(DIRECT_REPLY)
                if depth and depth.ready and has_owner:
                    loads.append(_Load(origin, stand_in, name, depth.ready))
        return loads

    def _forget_all_but(self, loaded: set[tuple[int, str]]) -> None:
        def exists(key: tuple[int, str]) -> bool:
            return key[1] in self._sides[key[0]].topology.queues

        self._movers = {key: each for key, each in self._movers.items() if exists(key)}
        self._refused = {key: each for key, each in self._refused.items() if key in loaded}

    async def _carry(self, load: _Load, stop: asyncio.Event) -> None:
        mover = self._mover_for(load)
        returns = mover.returns
        try:
            await mover.move(stop, min(load.count, _TURN_MAX_MESSAGES))
        except (RefusedError, ApiUnavailableError) as error:
            # An alarm, or one queue that is down, must not hold up those that can flow.
            reason, retry = str(error), time.monotonic() + _RETRY_SECONDS
            # A return for a passing cause, such as a failover, is worth another try.
            allowed = 1 if isinstance(error, RefusedError) else _RETURNS_MAX
            if mover.returns >= max(allowed, returns + 1) and load.queue.has_delivery_limit:
                reason += ". Run the command again to retry: each try counts as a delivery"
                retry = math.inf
            self._refused[load.key] = (reason, retry)
        else:
            self._refused.pop(load.key, None)

    def _mover_for(self, load: _Load) -> QueueMover:
        """It is kept, as it learns how large a window may be."""
        here, there = self._sides[load.origin], self._sides[1 - load.origin]
        kept = self._movers.get(load.key)
        if kept is None or kept[:2] != (here.broker, load.queue):
            inlet = _Inlet(there, load.destination, self._replies[load.origin])
            mover = QueueMover(here.broker, inlet, load.queue, partial(self._count, load.origin))
            kept = self._movers[load.key] = (here.broker, load.queue, mover)
        return kept[2]

    def _count(self, origin: int, count: int) -> None:
        self.carried[origin] += count
