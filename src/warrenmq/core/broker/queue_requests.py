"""The steps of declaring and deleting a queue, during which it may come, go or lose its leader."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.events.audit import audit
from warrenmq.core.broker.exclusive import ExclusiveQueues
from warrenmq.core.broker.requester import Requester, when_authorized
from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.checks import check_queue_declare
from warrenmq.core.catalog.commands.topology import DeleteQueue, deletion_as_placed
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.records import Queue
from warrenmq.core.errors import BrokerError, OutcomeUnknownError, ResourceLockedError
from warrenmq.core.forwarding.proxy.deletion import ConditionalDeletion, leader_can_delete
from warrenmq.core.members.commands import Barrier
from warrenmq.core.queues.control import QueueStatus, check_deletable
from warrenmq.core.runtime import Runtime

GENERATED_PREFIX: Final = "amq.gen-"
# How often a declaration looks whether the node of an exclusive queue has proved to be gone.
_OWNER_POLL_MS: Final = 100


@final
@dataclass(eq=False)
class DeclaredQueue:
    """The answer to a declaration."""

    name: str
    is_new: bool
    ready: int = 0
    consumers: int = 0


@final
class QueueDeclaration:
    """One declaration. It starts over if a queue of that name comes or goes meanwhile."""

    def __init__(
        self,
        broker: Broker,
        requester: Requester,
        actor: Actor,
        wanted: Queue,
        exclusive_queues: ExclusiveQueues,
        creation: Callable[[], Command],
        with_counts: bool,
        done: Callable[[DeclaredQueue], None],
    ) -> None:
        """`creation` makes the checks that only a new queue needs, and returns its command."""
        self._broker = broker
        self._requester = requester
        self._actor = actor
        self._wanted = wanted
        self._exclusive_queues = exclusive_queues
        self._creation = creation
        self._with_counts = with_counts
        self._done = done
        self._has_waited_for_owner = False

    def start(self, _: object = None) -> None:
        when_authorized(self._requester, self._attempt)

    def _attempt(self) -> None:
        broker, current = self._broker, self._current()
        if current is not None and broker.queues.is_abandoned(current):
            deletion = deletion_as_placed(broker.catalog, current)
            broker.changes.submit(deletion, self._requester.wait(self.start))
            return
        try:
            relaxed = broker.settings.relaxed_redeclaration
            existing = check_queue_declare(broker.catalog, self._wanted, relaxed)
        except ResourceLockedError:
            # The client may be back from a node that was killed, which takes a moment to prove.
            if current and current.owner and broker.peers.may_end_soon(current.owner.node):
                again = self._requester.wait(self.start)
                broker.runtime.call_later(_OWNER_POLL_MS, lambda: again(None))
                return
            # Its owner may just have gone, and be this very client. Then the deletion is already
            # on its way, so look again after it.
            if self._has_waited_for_owner or not broker.changes.is_current():
                raise
            self._has_waited_for_owner = True
            broker.changes.submit(Barrier(), self._requester.wait(self.start))
            return
        if existing is None:
            self._create()
        elif self._with_counts:
            self._inspect(existing)
        else:
            self._finish(DeclaredQueue(existing.name, False))

    def _current(self) -> Queue | None:
        return self._broker.catalog.queues.get((self._wanted.vhost, self._wanted.name))

    def _create(self) -> None:
        command = self._creation()
        if self._wanted.owner is not None:
            self._exclusive_queues.add(self._wanted.id)
        answer = self._requester.wait(self._created, self._not_created)
        self._broker.changes.submit(command, answer, self._actor)

    def _created(self, _: object) -> None:
        current = self._current()
        if current is None or current.id == self._wanted.id:
            self._finish(DeclaredQueue(self._wanted.name, True))
        else:
            self._exclusive_queues.discard(self._wanted.id)
            self.start()

    def _not_created(self, error: BrokerError) -> None:
        if not isinstance(error, OutcomeUnknownError):
            self._exclusive_queues.discard(self._wanted.id)
            if self._broker.settings.relaxed_redeclaration and self._current() is not None:
                # Another client's came first, and the coordinator compares strictly.
                self.start()
                return
        elif self._wanted.name.startswith(GENERATED_PREFIX):
            # It may yet be made, under a name that nobody has been told.
            self._exclusive_queues.delete_now(self._wanted.id)
        raise error

    def _inspect(self, queue: Queue) -> None:
        def inspected(status: QueueStatus) -> None:
            self._finish(DeclaredQueue(queue.name, False, status.ready, status.consumers))

        def failed(error: BrokerError) -> None:
            if _is_alive(self._broker, queue):
                raise error
            self.start()

        handle = self._broker.queues.handle(queue)
        handle.inspect(self._requester.wait(inspected, failed), renew=True)

    def _finish(self, declared: DeclaredQueue) -> None:
        self._broker.statistics.count_declare()
        self._done(declared)


def delete_queue(
    broker: Broker,
    runtime: Runtime,
    actor: Actor,
    queue: Queue,
    if_unused: bool,
    if_empty: bool,
    requester: Requester,
    done: Callable[[int], None],
) -> None:
    """`done` gets the number of messages that were ready."""

    def submit(messages: int) -> None:
        broker.changes.submit(
            DeleteQueue(queue.id), requester.wait(lambda _: done(messages)), actor
        )

    def inspected(status: QueueStatus) -> None:
        check_deletable(queue, status, if_empty, if_unused)
        submit(status.ready)

    def failed(error: BrokerError) -> None:
        if _is_alive(broker, queue):
            raise error
        submit(0)

    if (if_empty or if_unused) and leader_can_delete(broker.catalog, queue):
        leader = broker.queues.handle_of_part(queue)
        deletion = ConditionalDeletion(
            runtime, broker.catalog, broker.changes, leader, if_empty, if_unused, actor
        )
        deletion.start(requester.wait(done, failed))
    else:
        broker.queues.handle(queue).inspect(requester.wait(inspected, failed))


def audited_purge(
    actor: Actor, vhost: str, name: str, done: Callable[[int | BrokerError], None]
) -> Callable[[int | BrokerError], None]:
    """Wraps the answer to a purge, which comes even if the client has left."""

    def answered(answer: int | BrokerError) -> None:
        result: dict[str, object] = {"name": name, "vhost": vhost}
        if isinstance(answer, BrokerError):
            result["failed"] = type(answer).__name__
        else:
            result["messages"] = answer
        # Some clients purge a queue before each use.
        if answer != 0:
            audit("queue.purged", actor, result)
        done(answer)

    return answered


def _is_alive(broker: Broker, queue: Queue) -> bool:
    return queue.id in broker.catalog.queues_by_id and not broker.queues.is_abandoned(queue)
