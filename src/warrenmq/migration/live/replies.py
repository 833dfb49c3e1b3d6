"""Makes sure that a request's answer has a way back, before the request crosses over."""

import time
from contextlib import suppress
from typing import Final

from warrenmq.admin.migration.format import MigratedMessage
from warrenmq.client.errors import RefusedError
from warrenmq.core.message.properties import REPLY_TO, find_property, with_property
from warrenmq.migration.live.side import LiveSide
from warrenmq.migration.live.syncing import TopologySync
from warrenmq.migration.live.topology import DIRECT_REPLY, STAND_IN, can_have_stand_in
from warrenmq.migration.live.twins import STAND_IN_EXPIRES_MS, stand_in_for

# Nothing shows when the channel behind a direct reply-to has closed, so the longest unused goes.
DIRECT_REPLIES_MAX: Final = 1000
_UNUSED_SECONDS: Final = STAND_IN_EXPIRES_MS / 1000
# Of the addresses that were looked for and not found, as those of clients that have left.
_UNKNOWN_MAX: Final = 10_000


class ReplyPaths:
    """For the requests that go from `origin` to `destination`."""

    def __init__(self, origin: LiveSide, destination: LiveSide, sync: TopologySync) -> None:
        self._origin = origin
        self._destination = destination
        self._sync = sync
        self._unknown: set[str] = set()
        # When each direct reply-to was last in a request, the oldest first.
        self._direct: dict[str, float] = {}

    async def prepare(self, messages: list[MigratedMessage]) -> None:
        """A `reply_to` that names a private queue is changed to name its stand-in, and back."""
        requests = [(each, name) for each in messages if (name := _reply_to(each))]
        names = {name for _, name in requests if not name.startswith(STAND_IN)}
        direct = {name for name in names if name.startswith(DIRECT_REPLY)}
        if unknown := {name for name in names - direct - self._unknown if not self._has_way(name)}:
            await self._sync.run()
            if len(self._unknown) > _UNKNOWN_MAX:
                self._unknown.clear()
            self._unknown |= {name for name in unknown if not self._has_way(name)}
        for name in filter(can_have_stand_in, direct):
            await self._use_direct(name)
        stand_ins = self._destination.topology.stand_ins
        for message, name in requests:
            if name.startswith(STAND_IN) or name in stand_ins:
                address = name.removeprefix(STAND_IN) if name not in stand_ins else STAND_IN + name
                message.properties = with_property(message.properties, REPLY_TO, address.encode())

    async def expire(self) -> None:
        now, stand_ins = time.monotonic(), self._destination.topology.stand_ins
        # An earlier run may have made some.
        for name in stand_ins:
            if name.startswith(DIRECT_REPLY):
                self._direct.setdefault(name, now)
        for name, used in list(self._direct.items()):
            if len(self._direct) <= DIRECT_REPLIES_MAX and now - used < _UNUSED_SECONDS:
                break
            del self._direct[name]
            if name in stand_ins:
                with suppress(RefusedError):
                    await self._destination.remove(stand_ins.pop(name))

    def _has_way(self, name: str) -> bool:
        there = self._destination.topology
        if name in self._origin.topology.private:
            return name in there.stand_ins
        return name in there.shared and name in self._origin.topology.shared

    async def _use_direct(self, name: str) -> None:
        self._direct.pop(name, None)
        self._direct[name] = time.monotonic()
        topology = self._destination.topology
        if name not in topology.stand_ins:
            stand_in = stand_in_for(self._destination.vhost, name)
            await self._destination.add(stand_in, self._origin.broker.overview)
            topology.stand_ins[name] = topology.queues[stand_in.name] = stand_in


def _reply_to(message: MigratedMessage) -> str:
    try:
        return (find_property(message.properties, REPLY_TO) or b"").decode()
    except ValueError:
        # No queue has such a name, or else the destination refuses the message and says why.
        return ""
