"""Keeps this node's catalog up to date, and tracks which version each peer has.

Whoever commits an entry sends it to all. A node that missed some fetches them from any peer that is
ahead: a catalog holds only what was committed, so every source is as good as the store.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from warrenmq.core.members.applier import CatalogApplier
from warrenmq.core.members.history_coding import decode_history, encode_history
from warrenmq.core.members.messages import CatalogProgress, Committed, Fetch, HistoryChunk, send
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.store import CatalogEntry, CatalogHistory
from warrenmq.core.runtime import Deferred, Runtime

# A peer's progress may be heard just before the entry itself, which then needs no fetching.
FETCH_DELAY_MS: Final = 10
# Peers that wait for nothing hear of a new version this much later, and so of many at once. Else
# each change would cost a message between every two nodes.
PROGRESS_DELAY_MS: Final = 10
# Small enough that other traffic on the link goes between the pieces of a large snapshot.
CHUNK_BYTES: Final = 256 * 1024

_UNHEARD: Final = CatalogProgress(version=0, can_commit=False)


class Follower:
    def __init__(
        self, runtime: Runtime, peers: Peers, applier: CatalogApplier, on_change: Callable[[], None]
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._applier = applier
        self._catalog = applier.catalog
        self._on_change = on_change
        # Of the peers that are up.
        self.progress: dict[str, CatalogProgress] = {}
        self._can_commit = False
        # Ordered sets of peers: those that lack this node's version, and those that wait for it.
        self._untold: dict[str, None] = {}
        self._awaiting: dict[str, None] = {}
        self._prompt_announcement = Deferred(runtime, self._tell_awaiting)
        self._late_announcement = Deferred(runtime, self._tell_untold)
        self._next_fetch = Deferred(runtime, self._fetch)
        self._source: str | None = None
        self._chunks: list[bytes] = []
        # What has arrived and is not yet applied, in order.
        self._backlog: deque[Iterator[None]] = deque()
        self._has_applied_this_turn = False
        # The answer that is being sent to each peer. It ends with the link that asked.
        self._fetches: dict[str, Fetch] = {}

    def on_reach(self, node: str) -> None:
        self._fetches.pop(node, None)
        if node == self._source:
            self._end_fetch()
        if self._peers.is_up(node):
            self.progress[node] = _UNHEARD
            send(self._peers, [node], self._own_progress())
        else:
            self.progress.pop(node, None)
        self._on_change()

    def on_progress(self, node: str, progress: CatalogProgress) -> None:
        self.progress[node] = progress
        self._fetch_if_behind()
        self._on_change()

    def on_committed(self, entry: CatalogEntry) -> None:
        """One read from a link can bring many entries, which must not all be applied at once."""
        if self._backlog or self._has_applied_this_turn:
            self._apply_later(self._applier.catch_up_in_steps(CatalogHistory(entries=[entry])))
            return
        self._has_applied_this_turn = True
        self._runtime.defer(self._end_turn)
        self._runtime.run(partial(self._applier.apply, entry))

    def on_fetch(self, node: str, fetch: Fetch) -> None:
        self._fetches[node] = fetch
        self._runtime.in_slices(self._answer_fetch(node, fetch))

    def on_chunk(self, node: str, chunk: HistoryChunk) -> None:
        if node != self._source:
            return
        self._chunks.append(chunk.content)
        if chunk.last:
            encoded = b"".join(self._chunks)
            self._end_fetch()
            self._apply_later(self._catch_up(encoded))

    def broadcast(self, entry: CatalogEntry) -> None:
        send(self._peers, list(self.progress), Committed(entry))
        # It leaves in the same write as the entry.
        self._awaiting.update(dict.fromkeys(self.progress))

    def announce_version(self, entry: CatalogEntry | None) -> None:
        """At once to the nodes whose commands are in `entry`, or to all after a snapshot."""
        if self.progress:
            self._untold = dict.fromkeys(self.progress)
            senders = self.progress if entry is None else [each.node for each in entry.outcomes]
            self._awaiting.update(dict.fromkeys(senders))
            self._prompt_announcement.request()
            self._late_announcement.request_after(PROGRESS_DELAY_MS)

    def announce_can_commit(self, can_commit: bool) -> None:
        # Never merged with the next announcement: senders resend when they see it go and return.
        self._can_commit = can_commit
        self._tell(list(self.progress))

    def all_have(self, version: int) -> bool:
        """Whether this node and every member that it reaches have applied `version`."""
        members = self._catalog.members
        return self._catalog.version >= version and all(
            progress.version >= version or node not in members
            for node, progress in self.progress.items()
        )

    def _end_turn(self) -> None:
        self._has_applied_this_turn = False

    def _apply_later(self, steps: Iterator[None]) -> None:
        self._backlog.append(steps)
        if len(self._backlog) == 1:
            self._runtime.in_slices(self._work_off_backlog())

    def _work_off_backlog(self) -> Iterator[None]:
        while True:
            yield from self._backlog[0]
            self._backlog.popleft()
            if not self._backlog:
                break
            yield
        self._fetch_if_behind()

    def _catch_up(self, encoded: bytes) -> Iterator[None]:
        history = yield from decode_history(encoded)
        yield from self._applier.catch_up_in_steps(history)

    def _answer_fetch(self, node: str, fetch: Fetch) -> Iterator[None]:
        encoded = yield from encode_history(self._applier.history_after(fetch.after))
        for start in range(0, len(encoded), CHUNK_BYTES):
            if self._fetches.get(node) is not fetch:
                return
            end = start + CHUNK_BYTES
            send(self._peers, [node], HistoryChunk(encoded[start:end], last=end >= len(encoded)))
            yield

    def _tell_awaiting(self) -> None:
        awaiting, self._awaiting = self._awaiting, {}
        self._tell([node for node in awaiting if node in self.progress])

    def _tell_untold(self) -> None:
        self._tell([node for node in self._untold if node in self.progress])

    def _tell(self, nodes: list[str]) -> None:
        for node in nodes:
            self._untold.pop(node, None)
        send(self._peers, nodes, self._own_progress())

    def _own_progress(self) -> CatalogProgress:
        return CatalogProgress(self._catalog.version, self._can_commit, takes_steps=True)

    def _best_source(self) -> str | None:
        ahead = [node for node, at in self.progress.items() if at.version > self._catalog.version]
        return max(
            ahead,
            key=lambda node: (self.progress[node].version, self.progress[node].can_commit),
            default=None,
        )

    def _fetch_if_behind(self) -> None:
        if self._source is None and self._best_source() is not None:
            self._next_fetch.request_after(FETCH_DELAY_MS)

    def _fetch(self) -> None:
        self._source = None if self._backlog else self._best_source()
        if self._source is not None:
            send(self._peers, [self._source], Fetch(self._catalog.version))

    def _end_fetch(self) -> None:
        self._source = None
        self._chunks = []
        self._runtime.defer(self._fetch_if_behind)
