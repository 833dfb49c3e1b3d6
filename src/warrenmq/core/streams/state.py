"""The state that a stream's records have led to."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.records import encode
from warrenmq.core.streams.chunks import FILLER, MESSAGES, RecordHead
from warrenmq.core.streams.records import TRACKED, Tracked

# Every snapshot holds all the names. Beyond these, the one that was used longest ago is forgotten.
PUBLISHERS_MAX: Final = 10_000
STORED_OFFSETS_MAX: Final = 50_000
# A snapshot follows this much log, which bounds what a restart or a seek reads.
SNAPSHOT_EVERY_BYTES: Final = 256 * 1024
# And this many times its own size, so that snapshots stay a small part of the log.
_SNAPSHOT_SPACING: Final = 8


@final
class StreamState:
    def __init__(self) -> None:
        self.next_offset: i64 = 0
        # The first offset in the last chunk of messages, and that chunk's time.
        self.last_chunk_offset: i64 = -1
        self.timestamp_ms: i64 = 0
        # As in `Tracked`.
        self.epochs: list[int] = []
        self.batches: dict[str, tuple[int, int]] = {}
        self.sequences: dict[str, int] = {}
        self.offsets: dict[str, int] = {}
        self.snapshot_due_at: i64 = 0

    def apply(self, head: RecordHead, data: bytes) -> None:
        if head.kind == FILLER:
            return
        tracking = head.tracking(data)
        if head.is_snapshot():
            self._load(TRACKED.decode(tracking))
            spacing = max(SNAPSHOT_EVERY_BYTES, _SNAPSHOT_SPACING * head.size)
            self.snapshot_due_at = head.position + spacing
        elif tracking:
            self._change(TRACKED.decode(tracking))
        if head.kind == MESSAGES:
            self.last_chunk_offset = head.first_offset
        self.next_offset = head.first_offset + head.records
        self.timestamp_ms = head.timestamp_ms
        if head.epoch > self.last_epoch():
            self.epochs += [head.epoch, head.position]

    def snapshot(self, start: int) -> bytes:
        """It leaves out the epochs that ended before the log's `start`."""
        first = 0
        while first + 2 < len(self.epochs) and self.epochs[first + 3] < start:
            first += 2
        epochs = self.epochs[first:]
        return encode(
            Tracked(self.batches, self.sequences, self.offsets, epochs, self.last_chunk_offset)
        )

    def last_epoch(self) -> int:
        return self.epochs[-2] if self.epochs else 0

    def epoch_before(self, position: int) -> int:
        """Of the record that ends at `position`."""
        for at in range(len(self.epochs) - 2, -1, -2):
            if self.epochs[at + 1] < position:
                return self.epochs[at]
        return 0

    def _load(self, whole: Tracked) -> None:
        self.batches, self.sequences, self.offsets = whole.batches, whole.sequences, whole.offsets
        self.epochs = whole.epochs
        self.last_chunk_offset = whole.last_chunk_offset

    def _change(self, change: Tracked) -> None:
        self.batches.update(change.batches)
        _remember(self.sequences, change.sequences, PUBLISHERS_MAX)
        _remember(self.offsets, change.offsets, STORED_OFFSETS_MAX)


def common_end(ours: list[int], our_end: int, theirs: list[int], their_end: int) -> int:
    """Up to where two logs with these epochs are the same. An epoch has one writer."""
    their_ends = _ends_of_epochs(theirs, their_end)
    shared = [
        min(end, their_ends[epoch])
        for epoch, end in _ends_of_epochs(ours, our_end).items()
        if epoch in their_ends
    ]
    return min(shared[-1], their_end) if shared else 0


def _ends_of_epochs(epochs: list[int], end: int) -> dict[int, int]:
    return dict(zip(epochs[::2], [*epochs[3::2], end], strict=False))


def _remember(table: dict[str, int], changes: dict[str, int], limit: int) -> None:
    for name, value in changes.items():
        table.pop(name, None)
        table[name] = value
        if len(table) > limit:
            del table[next(iter(table))]
