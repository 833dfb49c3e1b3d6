"""Deleting a queue only if it is empty, or unused.

A deletion may commit long after it was asked for, and the queue may have been put to use by then.
So its leader checks the condition and deletes it, and serves nobody until the outcome is known.
"""

# Interpreted: no message comes this way, and the catalog's commit takes longer.

from collections.abc import Callable
from typing import final

from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import BrokerError, OutcomeUnknownError
from warrenmq.core.forwarding.proxy.queue_proxy import QueueProxy
from warrenmq.core.members.commands import Barrier
from warrenmq.core.members.submitter import CHANGE_TIMEOUT_MS
from warrenmq.core.queues.control import QueueStatus, check_deletable
from warrenmq.core.runtime import Runtime, Timer


def leader_can_delete(catalog: Catalog, queue: Queue) -> bool:
    """A leader of release 0.1.0 or of a stream cannot, and a partition's lacks the others."""
    return catalog.level >= LEVEL_0_2 and not (queue.partitions or queue.stream)


@final
class ConditionalDeletion:
    """One such deletion. `done` gets the count of ready messages, once every node has seen it."""

    def __init__(
        self,
        runtime: Runtime,
        catalog: Catalog,
        changes: Changes,
        handle: QueueProxy,
        if_empty: bool,
        if_unused: bool,
        actor: Actor,
    ) -> None:
        self._runtime = runtime
        self._catalog = catalog
        self._changes = changes
        self._handle = handle
        self._if_empty = if_empty
        self._if_unused = if_unused
        # A backend may admit a name that is not UTF-8, which MessagePack would not take.
        self._actor = actor._replace(user=actor.user.encode(errors="backslashreplace").decode())
        self._ready = 0
        self._done: Callable[[int | BrokerError], None] | None = None
        self._timer: Timer | None = None

    def start(self, done: Callable[[int | BrokerError], None]) -> None:
        self._done = done
        self._ask()

    def _ask(self) -> None:
        self._handle.delete_if(self._if_empty, self._if_unused, self._actor, self._checked)

    def _checked(self, status: QueueStatus | BrokerError) -> None:
        if isinstance(status, BrokerError):
            self._settled(status)
            return
        try:
            check_deletable(self._handle.queue, status, self._if_empty, self._if_unused)
        except BrokerError as error:
            self._finish(error)
            return
        self._ready = status.ready
        if self._timer is None:
            self._timer = self._runtime.call_later(CHANGE_TIMEOUT_MS, self._time_out)
        # The leader answers this only if the queue has been spared.
        self._handle.inspect(self._settled)

    def _settled(self, answer: QueueStatus | BrokerError) -> None:
        def current(error: BrokerError | None) -> None:
            if self._handle.queue.id not in self._catalog.queues_by_id:
                self._finish(self._ready)
            elif error is not None:
                self._finish(error)
            elif isinstance(answer, BrokerError):
                self._finish(answer)
            elif self._done is not None:
                self._ask()

        self._changes.submit(Barrier(), current)

    def _time_out(self) -> None:
        self._finish(
            OutcomeUnknownError("the queue may or may not be deleted: no answer came in time")
        )

    def _finish(self, result: int | BrokerError) -> None:
        done, self._done = self._done, None
        if self._timer is not None:
            self._timer.cancel()
        if done is not None:
            done(result)
