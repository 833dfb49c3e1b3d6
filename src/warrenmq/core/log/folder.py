"""The log's interface to the disk."""

from collections.abc import Callable
from typing import Final, Protocol, final

# What a disk writes whole or not at all, and what a write that bypasses the cache is aligned to.
SECTOR_BYTES: Final = 512
BLOCK_BYTES: Final = 4096

# What a `FileStep` does. All but the first are durable before the next step begins.
APPEND: Final = 0
APPEND_DURABLY: Final = 1
CUT: Final = 2
REMOVE: Final = 3


@final
class FileStep:
    """One change to a file. Cutting or removing one that is missing does nothing."""

    def __init__(self, action: int, name: str) -> None:
        self.action = action
        self.name = name
        self.parts: list[bytes] = []
        # To cut it to.
        self.size = 0


class Folder(Protocol):
    """A flat folder of files. After a write fails, none follows and no `done` is ever called."""

    def sizes(self) -> dict[str, int]:
        """Every file's size, by name."""

    def read(self, name: str, offset: int, length: int) -> bytes:
        """Short or empty where the file is short or missing."""

    def read_later(
        self, name: str, offset: int, length: int, done: Callable[[bytes], None]
    ) -> None:
        """Like `read`, in the background."""

    def read_ahead(self, name: str, ranges: list[tuple[int, int]]) -> None:
        """A hint that these offsets and lengths will be read soon. It does not wait for them."""

    def append(self, name: str, parts: list[bytes]) -> bool:
        """Write now, without an fsync. False if it failed."""

    def append_durably(self, name: str, parts: list[bytes], done: Callable[[], None]) -> None:
        """Write and fsync in the background. One call at a time."""

    def write_blocks(
        self, name: str, start: int, end: int, parts: list[bytes], done: Callable[[], None]
    ) -> None:
        """Like `append_durably`, but over the blocks from `start` to `end`, padded with zeros."""

    def extend_durably(self, name: str, parts: list[bytes], done: Callable[[], None]) -> None:
        """Like `append_durably`, but never in its way. With no parts, only fsync what is there."""

    def replace_durably(
        self, name: str, parts: list[bytes], sync_first: list[str], done: Callable[[], None]
    ) -> None:
        """In the background, fsync `sync_first`, then replace `name` atomically."""

    def change_in_order(self, owner: int, steps: list[FileStep], done: Callable[[], None]) -> None:
        """In the background, never in the write-ahead log's way. One call at a time per owner."""

    def probe(self, done: Callable[[], None]) -> None:
        """Call `done` once the disk has shown that it finishes an fsync."""

    def cut_and_sync(self, name: str, size: int) -> None:
        """Truncate and fsync now. For recovery."""

    def remove(self, name: str) -> None:
        """Delete in the background. The name is not used again."""

    def set_aside(self, name: str) -> None:
        """Keep a copy of a damaged file for the operator."""

    def finish(self) -> None:
        """Wait for background work, and what it leads to, calling each `done`."""
