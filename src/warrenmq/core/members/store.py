"""The interface to the store that commits the catalog, and the records that it holds.

The catalog's history is a numbered sequence of entries. A snapshot replaces all up to its version.
"""

from collections.abc import Callable
from typing import Final, Protocol

from msgspec import Struct

from warrenmq.core.catalog.draft import Author, Transaction
from warrenmq.core.catalog.records import Record
from warrenmq.core.errors import UnavailableError

# A version's high bits are its generation. So to the nodes of an older one, a forced recovery looks
# like a catalog that is far ahead: they load it, and nothing that they commit can follow it.
GENERATION_SHIFT: Final = 40


class CommandFailure(Struct, frozen=True, array_like=True):
    """The refusal of the command at `index` in its batch."""

    index: int
    kind: str
    text: str


class BatchOutcome(Struct, frozen=True):
    """What came of one node's batch. It commits with the changes, so a repeat can be known."""

    node: str
    boot: int
    number: int
    failures: list[CommandFailure]


class CatalogEntry(Struct, frozen=True):
    transaction: Transaction
    outcomes: list[BatchOutcome]
    # As `Draft.authors_of` gives them. Release 0.1.0 neither writes nor keeps this field.
    authors: list[tuple[Author, list[int]]] | None = None

    @property
    def version(self) -> int:
        return self.transaction.version


class CatalogSnapshot(Struct, frozen=True):
    version: int
    records: list[Record]
    # Each node's latest.
    outcomes: list[BatchOutcome]


class CatalogHistory(Struct, frozen=True):
    """What brings a reader up to date: perhaps a snapshot, then the entries that follow."""

    snapshot: CatalogSnapshot | None = None
    entries: list[CatalogEntry] = []


class Store(Protocol):
    """Commits entries, one for each version. Both calls answer once, perhaps before returning."""

    def commit(
        self, entry: CatalogEntry, durable: bool, done: Callable[[bool | UnavailableError], None]
    ) -> None:
        """Add `entry` if the store is at the version before it; False if it was not.

        After an error the entry may still commit. One that is not `durable` may be lost in a crash,
        along with later ones of its kind.
        """

    def read(self, after: int, done: Callable[[CatalogHistory | UnavailableError], None]) -> None:
        """Give everything past version `after` that was committed before this call."""


class CatalogCopy(Protocol):
    """A disc node's own copy of the catalog. It may be written a moment later."""

    def append(self, entry: CatalogEntry) -> None:
        """Called just before `entry` is applied, also if this very object committed it."""

    def replace(self, snapshot: CatalogSnapshot) -> None: ...
