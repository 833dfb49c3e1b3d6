"""Catalog replication: connects this node's submitter, coordinator and follower.

A node's submitter sends commands to one voter's coordinator, which commits them to the store and
broadcasts the entry. Each node's follower applies it and says so, and the submitter answers once
all that it can reach have done that. Some exclusive queues skip all this: see `unstored`.
"""

from warrenmq.core.catalog.actors import INTERNAL, Actor
from warrenmq.core.catalog.draft import Author, Command
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.members import messages
from warrenmq.core.members.applier import CatalogApplier
from warrenmq.core.members.coordinator import Coordinator
from warrenmq.core.members.follower import Follower
from warrenmq.core.members.messages import (
    Announcement,
    AnnouncementApplied,
    CatalogProgress,
    CommandAnswer,
    CommandBatch,
    Committed,
    Fetch,
    HistoryChunk,
)
from warrenmq.core.members.own_changes import NO_BATCH, OwnChanges
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.members.store import CatalogEntry, Store
from warrenmq.core.members.submitter import Done, Submitter
from warrenmq.core.members.unstored.announcer import Announcer
from warrenmq.core.members.unstored.dispatcher import CommandDispatcher
from warrenmq.core.members.unstored.others import OthersQueues
from warrenmq.core.members.unstored.own import OwnQueues
from warrenmq.core.members.voters import has_majority, obstacle_to_changes
from warrenmq.core.runtime import Runtime


class ClusterChanges:
    """Submits changes to the cluster's catalog, as `Changes`. Make it before any link is up."""

    def __init__(self, runtime: Runtime, peers: Peers, catalog: Catalog) -> None:
        self._peers = peers
        self._catalog = catalog
        self._store: Store | None = None
        self._abstaining = False
        self.own = OwnChanges(runtime, peers, catalog)
        self.applier = CatalogApplier(catalog, self._on_advance, self.own.take)
        self._submitter = Submitter(runtime, peers, self, self.own)
        self._follower = Follower(runtime, peers, self.applier, self._submitter.review)
        self._coordinator = Coordinator(
            runtime,
            self.applier,
            self._follower.broadcast,
            self._answer,
            self._on_can_commit,
            self._is_first,
            Author(peers.name, peers.boot, NO_BATCH, 0),
        )
        self._announcer = Announcer(runtime, peers, catalog)
        self._own_queues = OwnQueues(
            runtime, peers, catalog, self._submitter, self._announcer, self.own, self.is_current
        )
        self._others_queues = OthersQueues(runtime, peers, catalog, self.own, self.is_current)
        self._dispatcher = CommandDispatcher(
            runtime, catalog, self._submitter, self._announcer, self._own_queues
        )
        peers.listen(Topic.CATALOG, self._receive)
        peers.watch(self._on_reach)

    def submit(self, command: Command, done: Done, actor: Actor = INTERNAL) -> None:
        self._dispatcher.submit(command, done, actor)

    def is_current(self) -> bool:
        coordinator = self.coordinator()
        if coordinator is None:
            return False
        progress = self._follower.progress.get(coordinator)
        return progress is None or self.applied_here(progress.version)

    def use_store(self, store: Store | None) -> None:
        """A disc voter coordinates through `store`. Every other node has none."""
        self._store = store
        self._coordinator.use(None if self._abstaining and len(self._voters()) > 1 else store)

    def abstain(self, abstaining: bool) -> None:
        self._abstaining = abstaining
        self.use_store(self._store)

    def coordinator(self, taking_steps: bool = False) -> str | None:
        """The first voter that can commit, as far as this node knows."""
        able = [
            node
            for node, progress in self._follower.progress.items()
            if progress.can_commit and (progress.takes_steps or not taking_steps)
        ]
        if self._coordinator.can_commit:
            able.append(self._peers.name)
        voters = self._voters()
        return next((node for node in voters if node in able), min(able, default=None))

    def dependents_of(self, command: Command) -> int:
        return 0 if self._catalog.level >= LEVEL_0_2 else command.dependents(self._catalog)

    def obstacle(self) -> str | None:
        return obstacle_to_changes(self._voters(), self._catalog.members, self._peers.is_up)

    def can_spare_this_node(self) -> bool:
        """Whether the others would still be a majority. A voter whose etcd is down is none."""
        progress, members = self._follower.progress, self._catalog.members

        def is_voting(node: str) -> bool:
            if node == self._peers.name or not self._peers.is_up(node):
                return False
            return not members[node].disc or (node in progress and progress[node].can_commit)

        voters = self._voters()
        return self._peers.name not in voters or has_majority(voters, is_voting)

    def forward(self, node: str, batch: CommandBatch) -> None:
        if node == self._peers.name:
            self._coordinator.accept(batch)
        else:
            messages.send(self._peers, [node], batch)

    def applied_here(self, version: int) -> bool:
        return self._catalog.version >= version

    def applied_everywhere(self, version: int) -> bool:
        return self._follower.all_have(version)

    def _is_first(self) -> bool:
        return self.coordinator() == self._peers.name

    def _voters(self) -> tuple[str, ...]:
        cluster = self._catalog.cluster
        return () if cluster is None else cluster.voters

    def _receive(self, node: str, payload: bytes) -> None:
        match message := messages.decode(payload):
            case CatalogProgress():
                self._follower.on_progress(node, message)
                if not message.can_commit:
                    self._submitter.on_coordinator_lost(node)
            case Committed():
                self._follower.on_committed(message.entry)
            case Fetch():
                self._follower.on_fetch(node, message)
            case HistoryChunk():
                self._follower.on_chunk(node, message)
            case CommandBatch():
                self._coordinator.accept(message)
            case CommandAnswer():
                self._submitter.on_answer(node, message)
            case Announcement():
                self._others_queues.on_announcement(node, message)
            case AnnouncementApplied():
                self._announcer.on_applied(node, message.number)

    def _on_reach(self, node: str) -> None:
        # Before the catalog's progress, which a starting node waits for.
        self._own_queues.on_reach(node)
        self._others_queues.on_reach(node)
        self._follower.on_reach(node)
        if self._peers.is_up(node):
            return
        self._coordinator.drop_batch_of(node)
        self._submitter.on_coordinator_lost(node)
        voters = self._voters()
        if node in voters and not has_majority(voters, self._peers.is_up):
            # Refuse at once, rather than let changes time out. The store still has the last word.
            self._coordinator.recheck_store()

    def _on_advance(self, entry: CatalogEntry | None) -> None:
        self._follower.announce_version(entry)
        self._submitter.review()

    def _on_can_commit(self, can_commit: bool) -> None:
        self._follower.announce_can_commit(can_commit)
        self._submitter.on_coordinator_lost(self._peers.name)

    def _answer(self, answer: CommandAnswer) -> None:
        if answer.outcome.node == self._peers.name:
            self._submitter.on_answer(self._peers.name, answer)
        else:
            messages.send(self._peers, [answer.outcome.node], answer)
