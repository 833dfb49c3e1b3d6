"""The exclusive queues of one connection, which end with it."""

from collections.abc import Iterator
from typing import Final, final

from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.work import QUEUE_COST
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.catalog.draft import Changes
from warrenmq.core.errors import BrokerError
from warrenmq.core.runtime import Runtime

# How often a deletion is tried again while the cluster cannot commit it.
RETRY_MS: Final = 1_000


@final
class ExclusiveQueues:
    def __init__(self, runtime: Runtime, changes: Changes) -> None:
        self._runtime = runtime
        self._changes = changes
        # An ordered set of queue ids.
        self._ids: dict[int, None] = {}

    def add(self, queue_id: int) -> None:
        """Call before the declaration is submitted: it may commit after the connection has gone."""
        self._ids[queue_id] = None

    def discard(self, queue_id: int) -> None:
        self._ids.pop(queue_id, None)

    def delete_now(self, queue_id: int, countdown: Countdown | None = None) -> None:
        """Any queue of the connection's making. A declaration cannot commit after this has."""
        self.discard(queue_id)
        if countdown is not None:
            countdown.expect()
        self._delete(queue_id, countdown)

    def is_empty(self) -> bool:
        return not self._ids

    def delete_all(self, countdown: Countdown) -> Iterator[int]:
        ids, self._ids = self._ids, {}
        for queue_id in ids:
            countdown.expect()
            self._delete(queue_id, countdown)
            yield QUEUE_COST

    def _delete(self, queue_id: int, countdown: Countdown | None) -> None:
        def done(error: BrokerError | None) -> None:
            if error is not None:
                self._runtime.call_later(RETRY_MS, lambda: self._delete(queue_id, None))
            if countdown is not None:
                countdown.answer()

        self._changes.submit(DeleteQueue(queue_id), done)
