"""Applies committed entries to this node's catalog. Nothing else changes it."""

from collections import deque
from collections.abc import Callable, Generator
from itertools import chain
from typing import Final

from msgspec import msgpack

from warrenmq.core.catalog.state import Catalog
from warrenmq.core.catalog.transactions import finish, folded
from warrenmq.core.members.store import (
    BatchOutcome,
    CatalogCopy,
    CatalogEntry,
    CatalogHistory,
    CatalogSnapshot,
)

# Enough for a peer that missed a large import or deletion. One further behind gets a snapshot.
RECENT_ENTRIES_MAX: Final = 2_048
RECENT_BYTES_MAX: Final = 24 * 1024 * 1024


class CatalogApplier:
    def __init__(
        self,
        catalog: Catalog,
        on_advance: Callable[[CatalogEntry | None], None],
        before_entry: Callable[[CatalogEntry], None] = lambda _: None,
    ) -> None:
        """`on_advance` is given the entry that comes next, or None for a snapshot."""
        self._before_entry = before_entry
        self.catalog = catalog
        self.copy: CatalogCopy | None = None
        self.outcomes: dict[str, BatchOutcome] = {}
        self._on_advance = on_advance
        # Each with its size.
        self._recent: deque[tuple[CatalogEntry, int]] = deque()
        self._recent_bytes = 0

    def apply(self, entry: CatalogEntry) -> None:
        """Entries come from several sources, so all but the very next one are ignored."""
        if entry.version != self.catalog.version + 1:
            return
        if self.copy is not None:
            self.copy.append(entry)
        self._remember(entry)
        for outcome in entry.outcomes:
            self.outcomes[outcome.node] = outcome
        self._on_advance(entry)
        self._before_entry(entry)
        self.catalog.apply(entry.transaction)

    def catch_up(self, history: CatalogHistory) -> None:
        """For a node that does not serve yet."""
        finish(self.catch_up_in_steps(history))

    def catch_up_in_steps(self, history: CatalogHistory) -> Generator[None, None, None]:
        if history.snapshot is not None:
            yield from self._load(history.snapshot, history.entries)
            return
        for count, entry in enumerate(history.entries):
            if count:
                yield
            self.apply(entry)

    def snapshot(self) -> CatalogSnapshot:
        return CatalogSnapshot(
            self.catalog.version, list(self.catalog.records()), list(self.outcomes.values())
        )

    def history_after(self, version: int) -> CatalogHistory:
        if version >= self.catalog.version:
            return CatalogHistory()
        if self._recent and self._recent[0][0].version <= version + 1:
            return CatalogHistory(
                entries=[entry for entry, _ in self._recent if entry.version > version]
            )
        return CatalogHistory(self.snapshot())

    def _remember(self, entry: CatalogEntry) -> None:
        size = len(msgpack.encode(entry))
        self._recent.append((entry, size))
        self._recent_bytes += size
        while len(self._recent) > RECENT_ENTRIES_MAX or self._recent_bytes > RECENT_BYTES_MAX:
            self._recent_bytes -= self._recent.popleft()[1]

    def _load(
        self, snapshot: CatalogSnapshot, entries: list[CatalogEntry]
    ) -> Generator[None, None, None]:
        """Watchers see where the history ends, not each state that it passed through."""
        later = [entry for entry in entries if entry.version > snapshot.version]
        version = later[-1].version if later else snapshot.version
        if version <= self.catalog.version:
            return
        records = yield from folded(snapshot.records, [entry.transaction for entry in later])
        difference = yield from self.catalog.difference(version, records)
        if version <= self.catalog.version:
            return
        outcomes = chain(snapshot.outcomes, *(entry.outcomes for entry in later))
        self.outcomes = {outcome.node: outcome for outcome in outcomes}
        if self.copy is not None:
            self.copy.replace(
                CatalogSnapshot(version, [*records.values()], [*self.outcomes.values()])
            )
        self._recent.clear()
        self._recent_bytes = 0
        self._on_advance(None)
        self.catalog.jump(difference)
