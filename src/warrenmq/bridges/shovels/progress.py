"""How far a shovel has come, in a stream or towards `src-delete-after`. The catalog keeps it."""

# Interpreted: it is not on a message's path.

import asyncio
from contextlib import suppress
from hashlib import sha256
from typing import Final

from msgspec.structs import replace

from warrenmq.bridges.position import STREAM_OFFSET, StreamPosition
from warrenmq.bridges.pump import Pump
from warrenmq.bridges.shovels.definition import QUEUE_LENGTH, ShovelDefinition
from warrenmq.client.local import perform
from warrenmq.core.broker.broker import Broker
from warrenmq.core.catalog.arguments import age_ms
from warrenmq.core.catalog.commands.bridges import SHOVEL, NoteProgress
from warrenmq.core.catalog.kinds import STREAM
from warrenmq.core.catalog.records import Parameter, ShovelProgress
from warrenmq.core.errors import BrokerError, UnavailableError
from warrenmq.core.message.tables import Field, decode_table, encode_table, without_field

_SAVE_EVERY_SECONDS: Final = 1.0
_LAST_SAVE_SECONDS: Final = 2.0
# For the node that ran it before to get its confirms, and to save.
_HANDOVER_MS: Final = 4_000
_LOOK_SECONDS: Final = 0.1
# A stream that is read from a time is read from this much earlier, as its clock may be behind.
_CLOCK_MARGIN_MS: Final = 1_000


class ProgressKeeper:
    """For one version of a shovel, on one node. Each attempt lies between `begin` and `end`.

    Only a shovel that counts or reads a stream writes more than once or twice.
    """

    def __init__(self, broker: Broker, parameter: Parameter, definition: ShovelDefinition) -> None:
        self._broker = broker
        self._parameter = parameter
        self._definition = definition
        self._now = self._blank = ShovelProgress(parameter.vhost, parameter.name)
        # The turn in the catalog that this one carries on from.
        self._follows = 0
        self._is_resumed = False
        self._is_known_queue = False
        self._position: StreamPosition | None = None
        self._pump: Pump | None = None
        self._left_at_start = 0

    @property
    def left(self) -> int:
        """How many messages it has yet to move, if it ends."""
        return self._now.left or 0

    async def begin(self) -> None:
        clock, me = self._broker.runtime.clock, self._broker.peers.name
        deadline_ms = clock.now_ms() + _HANDOVER_MS
        while self._stored().node not in ("", me) and clock.now_ms() < deadline_ms:
            await asyncio.sleep(_LOOK_SECONDS)
        stored = self._stored()
        # Unless another has had a turn since, what is known here is at least as new.
        now = self._now if stored.turn in (self._now.turn, self._follows) else stored
        self._follows = stored.turn
        is_mine = now is self._now and now.turn != 0
        turn = now.turn if is_mine else 1 + self._broker.runtime.random.getrandbits(52)
        self._now = replace(self._for_this_version(now), turn=turn, node="")
        self._is_resumed = self._now.since_ms != 0
        if not self._is_resumed and self._may_be_stream():
            self._now = replace(self._now, since_ms=clock.wall_ms())
        while True:
            with suppress(UnavailableError):
                return await self._save()
            await asyncio.sleep(_SAVE_EVERY_SECONDS)

    def note_depth(self, ready: int) -> None:
        """For `queue-length`. Reading does not shorten a stream, so that is measured once."""
        if self._now.left is None or self._now.offset is None:
            # A connection that was lost may still hold some, which the queue does not count.
            self._now = replace(self._now, left=max(self.left, ready))

    def consumer_arguments(self) -> bytes:
        """The shovel's own, but with the place to carry on at, if there is one."""
        # The stream may have been declared only now.
        self._now = self._for_this_version(self._now)
        arguments, start = self._definition.consumer_arguments, self._start()
        if start is None:
            return arguments
        others = without_field(arguments, STREAM_OFFSET.encode())
        return others + encode_table({STREAM_OFFSET: start})

    def new_position(self) -> StreamPosition | None:
        self._position = StreamPosition() if self._may_be_stream() else None
        return self._position

    def forget_place(self) -> bool:
        """For a source that refuses an offset. Returns whether there was one to forget.

        A queue's messages have offsets too, if they have once been in a stream.
        """
        if self._start() is None or self._is_known_queue:
            return False
        self._is_known_queue = True
        self._now = replace(self._now, offset=None, since_ms=0)
        return True

    def attach(self, pump: Pump) -> None:
        self._pump, self._left_at_start = pump, self.left

    async def keep_saving(self) -> None:
        while True:
            self._measure()
            with suppress(BrokerError):
                await self._save()
            await asyncio.sleep(_SAVE_EVERY_SECONDS)

    async def end(self) -> None:
        """What cannot be saved is still known here, and elsewhere is only moved again."""
        self._measure()
        self._now, self._pump = replace(self._now, node=""), None
        with suppress(BrokerError, TimeoutError):
            async with asyncio.timeout(_LAST_SAVE_SECONDS):
                await self._save()

    def _start(self) -> int | Field | None:
        if self._now.offset is not None or not (self._is_resumed and self._now.since_ms):
            return self._now.offset
        # These count from the moment of asking, which has moved on.
        given = decode_table(self._definition.consumer_arguments).get(STREAM_OFFSET, "next")
        age = 0 if given in ("next", "last") else age_ms(str(given))
        if age is None:
            return None
        seconds = max(0, self._now.since_ms - age - _CLOCK_MARGIN_MS) // 1000
        return Field("T", seconds.to_bytes(8, "big"))

    def _measure(self) -> None:
        if self._pump is None:
            return
        moved = self._pump.forwarded
        if self._position is not None and (reached := self._position.reached()):
            offset, moved = reached
            self._now = replace(self._now, offset=offset)
        elif self._position and not self._position.may_be_stream and self._now.offset is None:
            self._is_known_queue = True
            self._now = replace(self._now, since_ms=0)
        if self._now.left is not None:
            self._now = replace(self._now, left=max(0, self._left_at_start - moved))
        if self._now.offset is not None or self._now.left is not None:
            self._now = replace(self._now, node=self._broker.peers.name)

    def _for_this_version(self, progress: ShovelProgress) -> ShovelProgress:
        """A count belongs to one definition, and a place to one source."""
        definition, side = self._definition, self._definition.source
        places = sorted({(uri.is_local, uri.vhost) for uri in side.uris})
        source = _digest((places, side.queue, side.address, definition.consumer_arguments))
        hosts = tuple(sorted({f"{uri.host}:{uri.port}" for uri in side.uris}))
        if progress.source != source or set(hosts).isdisjoint(progress.hosts):
            progress = replace(progress, offset=None, since_ms=0, stream_id=0)
        stream_id = self._local_stream_id() or progress.stream_id
        if progress.stream_id not in (0, stream_id):
            # It has been deleted and declared again, so all that it has is new.
            progress = replace(progress, offset=0)
        version = _digest(self._parameter.json)
        is_measured = definition.delete_after == QUEUE_LENGTH
        if progress.version != version:
            count = definition.delete_after
            progress = replace(progress, left=count if isinstance(count, int) else None)
        elif is_measured and progress.offset is None and progress.turn != self._now.turn:
            # A count that is behind would wait for messages that are gone.
            progress = replace(progress, left=None)
        return replace(progress, version=version, source=source, hosts=hosts, stream_id=stream_id)

    def _may_be_stream(self) -> bool:
        """Of another broker's queue, only its messages or its refusal of an offset can tell."""
        side = self._definition.source
        if side.exchange is not None:
            return False
        if not all(uri.is_local for uri in side.uris):
            return not self._is_known_queue
        declares_one = decode_table(side.queue_arguments).get("x-queue-type") == "stream"
        return declares_one or self._local_stream_id() != 0

    def _local_stream_id(self) -> int:
        side = self._definition.source
        vhosts = [uri.vhost for uri in side.uris if uri.is_local]
        queue = self._broker.catalog.queues.get((vhosts[0], side.queue or "")) if vhosts else None
        return queue.id if queue is not None and queue.kind is STREAM else 0

    def _stored(self) -> ShovelProgress:
        key = (self._parameter.vhost, self._parameter.name)
        return self._broker.catalog.shovel_progress.get(key, self._blank)

    def _is_placed_here(self) -> bool:
        key = (SHOVEL, self._parameter.vhost, self._parameter.name)
        placement = self._broker.catalog.bridge_placements.get(key)
        return placement is not None and placement.node == self._broker.peers.name

    async def _save(self) -> None:
        now, stored, changes = self._now, self._stored(), self._broker.changes
        is_counted = isinstance(self._definition.delete_after, int)
        is_needed = is_counted or now.since_ms or now.offset is not None or stored.turn
        if stored.turn and self._is_placed_here():
            # The node that ran it before may have had a late turn.
            self._follows = stored.turn
        if is_needed and now != stored and stored.turn in (self._follows, now.turn):
            command = NoteProgress(now, self._follows)
            await perform(lambda asker, done: changes.submit(command, asker.wait(done)))
            # From here on it cannot bring back a record that was deleted with the shovel.
            self._follows = now.turn


def _digest(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:16]
