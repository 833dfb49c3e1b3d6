"""Picks this node's changes out of each committed entry, so that one node reports each change."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from warrenmq.core.catalog.actors import INTERNAL, Actor
from warrenmq.core.catalog.draft import Author
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog, Change, identity_of
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.store import CatalogEntry
from warrenmq.core.runtime import Runtime

# Batches that were given up on, and may yet commit. The actors of older ones are forgotten.
UNSETTLED_BATCHES_MAX: Final = 256
# No batch has this number. It stands for the clearing up that a coordinator does unasked.
NO_BATCH: Final = 0

_UNKNOWN: Final = Actor("unknown", "unknown")


class OwnChanges:
    """Remembers who asked for each command, and later tells a watcher what that command changed.

    It goes by the entry and not by the answer, so a change that timed out and then committed counts
    too, and one that changed nothing does not.
    """

    def __init__(self, runtime: Runtime, peers: Peers, catalog: Catalog) -> None:
        self._runtime = runtime.scope("the report of a change", lambda _: None)
        self._identity = (peers.name, peers.boot)
        self._catalog = catalog
        # By batch, one for each command.
        self._actors: dict[int, list[Actor]] = {}
        self._watchers: list[Callable[[Actor, list[Change]], None]] = []

    def watch(self, watcher: Callable[[Actor, list[Change]], None]) -> None:
        """Call `watcher` for each command, once the catalog has its changes."""
        self._watchers.append(watcher)

    def expect(self, batch: int, actors: list[Actor]) -> None:
        self._actors[batch] = actors
        if len(self._actors) > UNSETTLED_BATCHES_MAX:
            del self._actors[next(iter(self._actors))]

    def forget_through(self, batch: int) -> None:
        """It has been applied here, so all before it have been too, or never will be."""
        self._actors = {number: each for number, each in self._actors.items() if number > batch}

    def take(self, entry: CatalogEntry) -> None:
        """Call just before `entry` is applied."""
        if not self._watchers:
            return
        deletes, puts = entry.transaction.deletes, entry.transaction.puts

        def change_at(position: int) -> Change:
            if position < len(deletes):
                return deletes[position], None
            new = puts[position - len(deletes)]
            # Such a queue was reported when it was declared.
            if isinstance(new, Queue) and self._catalog.is_unstored(new.id):
                return self._catalog.queues_by_id[new.id], new
            return self._catalog.find(identity_of(new)), new

        for actor, positions in self._own_parts(entry):
            self.report(actor, [(old, new) for old, new in map(change_at, positions) if old != new])

    def report(self, actor: Actor, changes: list[Change]) -> None:
        for watcher in self._watchers:
            self._runtime.defer(partial(watcher, actor, changes))

    def _own_parts(self, entry: CatalogEntry) -> Iterator[tuple[Actor, list[int]]]:
        if entry.authors is not None:
            for author, positions in entry.authors:
                if (author.node, author.boot) == self._identity:
                    yield self._actor_of(author), positions
        elif entry.outcomes and (entry.outcomes[0].node, entry.outcomes[0].boot) == self._identity:
            # Release 0.1.0 committed it, and did not say which command changed what.
            actors = set(self._actors.get(entry.outcomes[0].number, ()))
            actor = actors.pop() if len(actors) == len(entry.outcomes) == 1 else _UNKNOWN
            yield actor, list(range(len(entry.transaction.deletes) + len(entry.transaction.puts)))

    def _actor_of(self, author: Author) -> Actor:
        if author.batch == NO_BATCH:
            return INTERNAL
        actors = self._actors.get(author.batch)
        return _UNKNOWN if actors is None else actors[author.command]
