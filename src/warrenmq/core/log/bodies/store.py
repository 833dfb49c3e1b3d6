"""Bodies that are stored apart from their messages: the shared ones, and the huge."""

from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.bodies.registry import Body, BodyRegistry, buffer_for
from warrenmq.core.log.folder import Folder
from warrenmq.core.log.formats import FILE_HEADER_BYTES, FRAME_HEADER_BYTES, SHARED
from warrenmq.core.log.records import BodyPlace
from warrenmq.core.log.segments import SegmentFile, Segments
from warrenmq.core.runtime import Runtime

# From this size on, a body has a file of its own, and is written and read a piece at a time.
HUGE_BYTES: Final = 4 * 1024 * 1024
# What one frame holds of a body.
PIECE_BYTES: Final = 1024 * 1024
# An fsync of the write-ahead log may have to wait for this much to reach the device.
_PIECES_PER_SYNC: Final = 4
# How long a body that was read in slices waits in memory for the queue that asked for it.
_CLAIM_WITHIN_MS: Final = 1_000


@final
class BodyStore:
    """Writes and reads bodies in shared segments. A checkpoint frees those no longer used."""

    def __init__(
        self,
        runtime: Runtime,
        folder: Folder,
        bodies: BodyRegistry,
        on_loss: Callable[[Body], None],
    ) -> None:
        self._runtime = runtime
        self._folder = folder
        self._on_loss = on_loss
        self.bodies = bodies
        self.segments = Segments(runtime, folder, SHARED)
        self.stored: dict[int, Body] = {}
        # Whether anything may be written to shared segments, which release 0.1.0 cannot read.
        self.is_enabled = False
        # Since the last checkpoint began: the bytes of new bodies, and whether any segment of
        # this node has come to hold less that is needed.
        self.new_bytes = 0
        self.has_garbage = False
        # By the number of each file that is being fsynced, those who wait for it.
        self._waiters: dict[int, list[Callable[[], None]]] = {}
        self._incomplete: set[SegmentFile] = set()
        self._loading: set[Body] = set()
        self._unclaimed: set[Body] = set()

    def store_if_worthwhile(self, body: Body) -> bool:
        """For a body in memory. Returns whether it is stored, though perhaps not yet synced."""
        if body.file is None and self.is_enabled and (body.size >= HUGE_BYTES or body.is_shared()):
            self._store(body)
        return body.file is not None

    def place_of(self, body: Body) -> BodyPlace:
        assert body.file is not None
        return BodyPlace(body.key, body.size, body.file.number, body.offset)

    def is_synced(self, body: Body) -> bool:
        return body.file is not None and body.file.synced >= body.offset + stored_bytes(body)

    def is_writing(self, file: SegmentFile) -> bool:
        """Whether it is a huge body's, and has yet to get all its bytes."""
        return file in self._incomplete

    def sync(self, file: SegmentFile, action: Callable[[], None]) -> None:
        """Call `action` once more of the file is synced, which may not yet be all of it."""
        waiters = self._waiters.get(file.number)
        if waiters is not None:
            waiters.append(action)
            return
        self._waiters[file.number] = [action]
        size: int = file.size
        self._folder.extend_durably(file.name, [], lambda: self._synced(file, size))

    def adopt(self, place: BodyPlace, sizes: dict[str, int]) -> Body:
        """For recovery. The caller becomes a user. The first place found for a body stands."""
        body = self.bodies.use_key(place.key, place.size)
        if body.file is None:
            file = self.segments.adopt(place.segment, sizes)
            if file.size >= place.offset + stored_bytes(body):
                self._place(body, file, place.offset)
        return body

    def load(self, body: Body) -> bytes | None:
        """For one of its users. None if it is lost."""
        for _ in self._read(body):
            pass
        return body.data

    def read_piece(self, body: Body, number: i64) -> bytes:
        """One frame's worth of a body, which stays out of memory. Empty if the body is lost."""
        data, file = body.data, body.file
        if data is not None:
            return data[number * PIECE_BYTES : (number + 1) * PIECE_BYTES]
        if file is None:
            return b""
        offset, length = frames_of(body)[number]
        piece = self.segments.read(file, offset, length)
        if piece is None:
            self.give_up(body)
        return piece or b""

    def claim(self, body: Body) -> None:
        """Stop keeping a body in memory for the caller of `load_soon`."""
        if body in self._unclaimed:
            self._unclaimed.remove(body)
            self.bodies.release(body)

    def load_soon(self, body: Body) -> bool:
        """Whether `load` would be quick. If not, it will be, some turns later."""
        if body.size < HUGE_BYTES or body.data is not None or body.file is None:
            return True
        if body not in self._loading:
            self._loading.add(body)
            body.users += 1
            self._runtime.in_slices(self._load_in_slices(body))
        return False

    def move(self, body: Body) -> None:
        """Store it anew, out of a sparse segment."""
        body.users += 1
        if self.load(body) is not None:
            self._store(body)
        self.bodies.release(body)

    def drop(self, body: Body) -> None:
        body.file = None
        self.stored.pop(body.key, None)
        self.bodies.forget_if_unused(body)

    def give_up(self, body: Body) -> None:
        """Its stored copy is damaged."""
        self.drop(body)
        self.has_garbage = True
        if body.data is None:
            self._on_loss(body)
        else:
            self._store(body)

    def _place(self, body: Body, file: SegmentFile, offset: i64) -> None:
        body.file = file
        body.offset = offset
        self.stored[self.bodies.key_of(body)] = body

    def _store(self, body: Body) -> None:
        data = body.data
        assert data is not None
        self.new_bytes += body.size
        if body.size >= HUGE_BYTES:
            own = self.segments.create()
            own.size += stored_bytes(body)
            self._place(body, own, FILE_HEADER_BYTES)
            self._waiters[own.number] = []
            self._incomplete.add(own)
            body.users += 1
            self._write_from(body, own, 0)
            return
        starts = range(0, len(data), PIECE_BYTES)
        file = self.segments.append([data[start : start + PIECE_BYTES] for start in starts])
        if file is not None:
            self._place(body, file, file.size - stored_bytes(body))

    def _write_from(self, body: Body, file: SegmentFile, start: int) -> None:
        data = body.data
        assert data is not None
        if start >= len(data):
            self._incomplete.remove(file)
            self.bodies.release(body)
            self._synced(file, file.size)
            return
        parts: list[bytes] = [] if start else [self.segments.header(file)]
        end = start + _PIECES_PER_SYNC * PIECE_BYTES
        for at in range(start, min(end, len(data)), PIECE_BYTES):
            offset = FILE_HEADER_BYTES + at + at // PIECE_BYTES * FRAME_HEADER_BYTES
            parts += file.frame(offset, data[at : at + PIECE_BYTES])
        self._folder.extend_durably(file.name, parts, lambda: self._write_from(body, file, end))

    def _synced(self, file: SegmentFile, size: int) -> None:
        file.synced = max(file.synced, size)
        for action in self._waiters.pop(file.number):
            action()

    def _load_in_slices(self, body: Body) -> Iterator[None]:
        yield from self._read(body)
        self._loading.remove(body)
        self._unclaimed.add(body)
        self._runtime.call_later(_CLAIM_WITHIN_MS, lambda: self.claim(body))

    def _read(self, body: Body) -> Iterator[None]:
        file = body.file
        if file is None or body.data is not None:
            return
        whole = buffer_for(body)
        for offset, length in frames_of(body):
            if body.data is not None or body.file is not file:
                return
            piece = self.segments.read(file, offset, length)
            if piece is None:
                self.give_up(body)
                return
            whole.write(piece)
            yield
        self.bodies.fill(body, whole.getvalue())


def stored_bytes(body: Body) -> i64:
    return body.size + (body.size + PIECE_BYTES - 1) // PIECE_BYTES * FRAME_HEADER_BYTES


def frames_of(body: Body) -> list[tuple[int, int]]:
    """The offset and length of each frame of a stored body."""
    end: int = body.offset + stored_bytes(body)
    step = PIECE_BYTES + FRAME_HEADER_BYTES
    return [(offset, min(step, end - offset)) for offset in range(int(body.offset), end, step)]
