"""The one way by which committed changes enter a node's catalog."""

from collections import deque
from collections.abc import Callable
from typing import Final

from warrenmq.catalog.state import Catalog
from warrenmq.members.store import Copy, Entry, History, Outcome, Snapshot

# Enough for a peer that was away for a moment. One that is further behind gets a snapshot.
RECENT_ENTRIES_MAX: Final = 256


class Ledger:
    def __init__(self, catalog: Catalog, on_advance: Callable[[], None]) -> None:
        self.catalog = catalog
        self.copy: Copy | None = None
        self.outcomes: dict[str, Outcome] = {}
        self._on_advance = on_advance
        self._recent: deque[Entry] = deque(maxlen=RECENT_ENTRIES_MAX)

    def apply(self, entry: Entry) -> None:
        """Entries come from several sources, so all but the very next one are ignored."""
        if entry.version != self.catalog.version + 1:
            return
        if self.copy is not None:
            self.copy.append(entry)
        self._recent.append(entry)
        for outcome in entry.outcomes:
            self.outcomes[outcome.node] = outcome
        self._on_advance()
        self.catalog.apply(entry.transaction)

    def catch_up(self, history: History) -> None:
        snapshot = history.snapshot
        if snapshot is not None and history.entries:
            # Watchers should see where the history ends, not each state that it passed through.
            self._load(_folded(snapshot, history.entries))
        elif snapshot is not None:
            self._load(snapshot)
        else:
            for entry in history.entries:
                self.apply(entry)

    def snapshot(self) -> Snapshot:
        return Snapshot(
            self.catalog.version, list(self.catalog.records()), list(self.outcomes.values())
        )

    def history_after(self, version: int) -> History:
        if version >= self.catalog.version:
            return History()
        if self._recent and self._recent[0].version <= version + 1:
            return History(entries=[entry for entry in self._recent if entry.version > version])
        return History(self.snapshot())

    def _load(self, snapshot: Snapshot) -> None:
        if snapshot.version <= self.catalog.version:
            return
        if self.copy is not None:
            self.copy.replace(snapshot)
        self._recent.clear()
        self.outcomes = {outcome.node: outcome for outcome in snapshot.outcomes}
        self._on_advance()
        self.catalog.load(snapshot.version, snapshot.records)


def _folded(snapshot: Snapshot, entries: list[Entry]) -> Snapshot:
    scratch = Ledger(Catalog(), lambda: None)
    scratch.catch_up(History(snapshot))
    scratch.catch_up(History(entries=entries))
    return scratch.snapshot()
