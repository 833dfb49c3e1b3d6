"""Declares, deletes and stores this node's unstored queues.

They stay unstored only while every member is linked. When a link ends they are stored at once, so
that partitions and restarts are left to the rules for stored queues.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final

from warrenmq.core.catalog.actors import INTERNAL, Actor
from warrenmq.core.catalog.commands.topology import DeclareQueue, DeleteQueue, StoreQueue
from warrenmq.core.catalog.kinds import EXCLUSIVE
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.errors import BrokerError, OutcomeUnknownError
from warrenmq.core.members.commands import Barrier
from warrenmq.core.members.own_changes import OwnChanges
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.submitter import Done, Submitter
from warrenmq.core.members.unstored.announcer import Announcer
from warrenmq.core.runtime import Deferred, Runtime

# Longer than most requests wait for their reply. An operator's deletion waits this long at most.
STORE_AFTER_MS: Final = 1_000
# Beyond either of these a declaration goes to the store. They keep a node's whole set, which is
# sent and applied at once, about as small as a transaction.
UNSTORED_MAX: Final = 128
ARGUMENTS_MAX_BYTES: Final = 1_024
# How often those that are due, or that the store has not taken, are looked for.
_REVIEW_MS: Final = 250


@dataclass(slots=True)
class _Unstored:
    queue: Queue
    placement: Placement
    due_ms: int
    # Once the store has been asked to take it, only the store can say that it is deleted.
    was_submitted: bool = False
    has_failed: bool = False
    # How many deletions of it the store has yet to answer.
    deletions: int = 0


class OwnQueues:
    """Declaring and deleting call the catalog's watchers, so each needs a turn of its own."""

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        submitter: Submitter,
        announcer: Announcer,
        own_changes: OwnChanges,
        is_current: Callable[[], bool],
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._catalog = catalog
        self._submitter = submitter
        self._announcer = announcer
        self._own_changes = own_changes
        self._is_current = is_current
        self._queues: dict[int, _Unstored] = {}
        self._seen_version = 0
        self._is_fencing = False
        self._next_review = Deferred(runtime, self._review)
        catalog.watch(self._catalog_changed)

    def has(self, queue_id: int) -> bool:
        return queue_id in self._queues

    def may_declare(self, queue: Queue) -> bool:
        """Whether it can do without the store for now."""
        catalog = self._catalog
        vhost = catalog.vhosts.get(queue.vhost)
        return (
            queue.kind is EXCLUSIVE
            # No client may choose such a name, so it is a random one.
            and queue.name.startswith("amq.")
            and not queue.partitions
            and len(queue.arguments) <= ARGUMENTS_MAX_BYTES
            and catalog.level >= LEVEL_0_2
            # Only the store can give the last place under a limit to just one node.
            and vhost is not None
            and vhost.max_queues is None
            and not catalog.is_being_deleted(queue.vhost)
            and max(len(self._queues), self._announcer.unanswered()) < UNSTORED_MAX
            and self._peers.name in catalog.members
            and all(map(self._peers.is_up, catalog.members))
            and self._is_current()
        )

    def declare(self, command: DeclareQueue, done: Done, actor: Actor) -> None:
        queue, (placement,) = command.queue, command.placements
        due_ms = self._runtime.clock.now_ms() + STORE_AFTER_MS
        self._announcer.announce([(queue, placement)], [])
        self._catalog.change_unstored([(queue, placement)], [])
        self._queues[queue.id] = _Unstored(queue, placement, due_ms)
        self._own_changes.report(actor, [(None, queue)])
        self._announcer.when_applied(partial(self._declared, queue.id, done))
        self._next_review.request_after(_REVIEW_MS)

    def delete(self, command: DeleteQueue, done: Done, actor: Actor) -> None:
        unstored = self._queues[command.queue_id]

        def answered(error: BrokerError | None) -> None:
            unstored.deletions -= 1
            if error is not None:
                done(error)
                return
            self._withdraw(command.queue_id, actor)
            self._announcer.when_applied(lambda _: done(None))

        unstored.deletions += 1
        if unstored.was_submitted:
            self._submitter.submit(command, answered, actor)
        else:
            answered(None)

    def store(self, queue_id: int) -> None:
        """A command that is submitted next finds the queue stored, unless the store fails."""
        unstored = self._queues.get(queue_id)
        if unstored is not None and not unstored.was_submitted:
            self._submit(unstored)

    def on_reach(self, node: str) -> None:
        if self._peers.is_up(node):
            queues = [(each.queue, each.placement) for each in self._queues.values()]
            self._announcer.on_link(node, queues)
            return
        if node in self._catalog.members:
            for queue_id in self._queues:
                self.store(queue_id)
        self._announcer.on_link_lost(node)

    def _declared(self, queue_id: int, done: Done, is_everywhere: bool) -> None:
        def answered(error: BrokerError | None) -> None:
            if error is None and not self.has(queue_id):
                done(None)
            else:
                reason = "a node did not hear of the queue, and the cluster could not store it"
                done(OutcomeUnknownError(f"the change may or may not take effect: {reason}"))

        if is_everywhere:
            done(None)
        else:
            self.store(queue_id)
            self._submitter.submit(Barrier(), answered, INTERNAL)

    def _withdraw(self, queue_id: int, actor: Actor) -> None:
        unstored = self._queues.pop(queue_id, None)
        if unstored is not None:
            self._announcer.announce([], [queue_id])
            self._catalog.change_unstored([], [queue_id])
            self._own_changes.report(actor, [(unstored.queue, None)])

    def _submit(self, unstored: _Unstored) -> None:
        def answered(error: BrokerError | None) -> None:
            unstored.has_failed = error is not None
            if error is None and not unstored.deletions:
                # If it is still here, a snapshot has skipped both its storing and its deletion.
                self._withdraw(unstored.queue.id, INTERNAL)

        unstored.was_submitted, unstored.has_failed = True, False
        self._submitter.submit(StoreQueue(unstored.queue, unstored.placement), answered, INTERNAL)

    def _review(self) -> None:
        now_ms = self._runtime.clock.now_ms()
        for queue_id, unstored in self._queues.items():
            if unstored.due_ms <= now_ms:
                self.store(queue_id)
        failed = [queue_id for queue_id, each in self._queues.items() if each.has_failed]
        if failed and not self._is_fencing:
            # One may have been stored after all, and deleted since. It must not come back.
            self._is_fencing = True
            self._submitter.submit(Barrier(), partial(self._submit_again, failed), INTERNAL)
        if self._queues:
            self._next_review.request_after(_REVIEW_MS)

    def _submit_again(self, queue_ids: list[int], error: BrokerError | None) -> None:
        self._is_fencing = False
        for queue_id in queue_ids:
            unstored = self._queues.get(queue_id)
            if error is None and unstored is not None and not unstored.deletions:
                self._submit(unstored)

    def _catalog_changed(self, _: list[Change]) -> None:
        """Forget those that have been stored, or have gone with their vhost."""
        catalog = self._catalog
        if catalog.version == self._seen_version:
            return
        self._seen_version = catalog.version
        over = [queue_id for queue_id in self._queues if not catalog.is_unstored(queue_id)]
        for queue_id in over:
            queue = self._queues.pop(queue_id).queue
            if queue_id not in catalog.queues_by_id:
                self._own_changes.report(INTERNAL, [(queue, None)])
        if over:
            # A peer may get the first announcement late, or skip the stored queue by a snapshot.
            self._announcer.announce([], over)
