"""Decides, for each of this node's commands, whether it goes to the store, and when."""

from collections.abc import Callable
from functools import partial
from typing import Final

from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.commands.arguments import ChangeQueueArguments
from warrenmq.core.catalog.commands.topology import (
    Bind,
    DeclareQueue,
    DeleteQueue,
    MovePlacement,
)
from warrenmq.core.catalog.draft import Command, not_stored
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import BrokerError
from warrenmq.core.members.commands import Barrier
from warrenmq.core.members.submitter import CHANGE_TIMEOUT_MS, Done, Submitter
from warrenmq.core.members.unstored.announcer import Announcer
from warrenmq.core.members.unstored.own import STORE_AFTER_MS, OwnQueues
from warrenmq.core.runtime import Runtime

# How often a command looks whether another node has stored the queue that it is about.
_POLL_MS: Final = 50
assert 2 * STORE_AFTER_MS < CHANGE_TIMEOUT_MS


class CommandDispatcher:
    """Commands keep their order, but for one that waits for another node to store its queue."""

    def __init__(
        self,
        runtime: Runtime,
        catalog: Catalog,
        submitter: Submitter,
        announcer: Announcer,
        own: OwnQueues,
    ) -> None:
        self._runtime = runtime
        self._catalog = catalog
        self._submitter = submitter
        self._announcer = announcer
        self._own = own
        self._deferred = 0

    def submit(self, command: Command, done: Done, actor: Actor) -> None:
        if isinstance(command, Barrier) and self._announcer.has_announced():
            done = partial(self._after_announcements, done)
        if self._deferred or self._skips_store(command) or self._unstored_in(command) is not None:
            # The caller may be the very queue that is to go, in the midst of its work.
            self._deferred += 1
            self._runtime.defer(partial(self._dispatch, command, done, actor))
        else:
            self._submitter.submit(command, done, actor)

    def _dispatch(self, command: Command, done: Done, actor: Actor) -> None:
        self._deferred -= 1
        queue_id = self._unstored_in(command)
        submit = partial(self._submitter.submit, command, done, actor)
        if isinstance(command, DeclareQueue) and self._skips_store(command):
            self._own.declare(command, done, actor)
        elif queue_id is None:
            submit()
        elif not self._own.has(queue_id):
            self._once_stored(queue_id, CHANGE_TIMEOUT_MS, submit, done)
        elif isinstance(command, DeleteQueue):
            self._own.delete(command, done, actor)
        else:
            self._own.store(queue_id)
            submit()

    def _skips_store(self, command: Command) -> bool:
        return isinstance(command, DeclareQueue) and self._own.may_declare(command.queue)

    def _unstored_in(self, command: Command) -> int | None:
        """The id of the unstored queue that the command is about, if it is about one."""
        catalog = self._catalog
        queue_id: int | None = None
        match command:
            case DeleteQueue():
                queue_id = command.queue_id
            case MovePlacement():
                queue_id = command.placement.queue_id
            case Bind():
                queue_id = catalog.queue_id_in(command.binding)
            case ChangeQueueArguments():
                queue = catalog.queues.get((command.vhost, command.name))
                queue_id = None if queue is None else queue.id
        return queue_id if queue_id is not None and catalog.is_unstored(queue_id) else None

    def _once_stored(
        self, queue_id: int, left_ms: int, submit: Callable[[], None], done: Done
    ) -> None:
        if not self._catalog.is_unstored(queue_id):
            submit()
        elif left_ms <= 0:
            done(not_stored(self._catalog.queues_by_id[queue_id]))
        else:
            again = partial(self._once_stored, queue_id, left_ms - _POLL_MS, submit, done)
            self._runtime.call_later(_POLL_MS, again)

    def _after_announcements(self, done: Done, error: BrokerError | None) -> None:
        """A barrier's answer says that the others have this node's earlier changes."""
        self._announcer.when_applied(lambda _: done(error))
