"""Runs batches of commands against the catalog, and commits what they change.

Every disc voter has a coordinator, and nodes prefer the same one only because that is faster. When
two work at once, the store takes one's entry; the other reads it and runs its commands again.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from warrenmq.core.catalog.draft import Author, Draft, Transaction
from warrenmq.core.catalog.records import Binding, Exchange, Placement, Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import UnavailableError
from warrenmq.core.members.applier import CatalogApplier
from warrenmq.core.members.batches import run_batches
from warrenmq.core.members.messages import CommandAnswer, CommandBatch
from warrenmq.core.members.store import BatchOutcome, CatalogEntry, CatalogHistory, Store
from warrenmq.core.runtime import Runtime, Timer

# An idle coordinator reads this often, to notice a store that has failed and to find an entry whose
# author died before telling anyone.
PROBE_IDLE_MS: Final = 1_000
# The pause between tries at a store that does not answer.
PROBE_FAILED_MS: Final = 50

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(
        self,
        runtime: Runtime,
        applier: CatalogApplier,
        broadcast: Callable[[CatalogEntry], None],
        answer: Callable[[CommandAnswer], None],
        on_can_commit: Callable[[bool], None],
        is_first: Callable[[], bool],
        author: Author,
    ) -> None:
        """`author` stands for this coordinator, in what it changes unasked."""
        self._author = author
        self._runtime = runtime
        self._applier = applier
        self._catalog = applier.catalog
        self._broadcast = broadcast
        self._answer = answer
        self._on_can_commit = on_can_commit
        self._is_first = is_first
        self.can_commit = False
        self._store: Store | None = None
        # At most one from each node, kept until it is answered.
        self._batches: dict[str, CommandBatch] = {}
        self._busy = False
        # Raised to disown the store call in progress.
        self._round = 0
        self._probe_timer: Timer | None = None

    def use(self, store: Store | None) -> None:
        if store is not self._store:
            self._store = store
            self.recheck_store()

    def recheck_store(self) -> None:
        """Take no batches until the store has shown that it works."""
        self._round += 1
        self._busy = False
        self._set_can_commit(False)
        self._probe_in(0)

    def accept(self, batch: CommandBatch) -> None:
        # Otherwise the sender is about to hear that we cannot, and will turn elsewhere.
        if self.can_commit:
            self._batches[batch.node] = batch
            self._runtime.defer(self._work)

    def drop_batch_of(self, node: str) -> None:
        self._batches.pop(node, None)

    def _work(self) -> None:
        if self._busy or self._store is None or not self.can_commit:
            return
        waiting = [batch for batch in list(self._batches.values()) if not self._is_repeat(batch)]
        if not waiting and not (self._catalog.deletions and self._is_first()):
            return
        version = self._catalog.version
        draft = Draft(self._catalog)
        try:
            batches, outcomes = run_batches(draft, waiting, self._author)
        finally:
            transaction = draft.finish()
        self._busy = True
        if transaction is None and not any(batch.fence for batch in batches):
            # "It exists" and "it is not allowed" hold only if our catalog was the latest.
            answers = list(zip(batches, outcomes, strict=True))
            self._store.read(version, self._supervised(self._on_read, version, answers))
            return
        transaction = transaction or Transaction(version + 1, [], [])
        entry = CatalogEntry(transaction, outcomes, draft.authors_of(transaction))
        # With no other node to remember it, what a restart discards need not wait for a disk.
        durable = len(self._catalog.members) > 1 or _outlives_restart(entry, self._catalog)
        self._store.commit(entry, durable, self._supervised(self._on_commit, entry))

    def _is_repeat(self, batch: CommandBatch) -> bool:
        known = self._applier.outcomes.get(batch.node)
        if known is None or known.boot != batch.boot or known.number < batch.number:
            return False
        del self._batches[batch.node]
        if known.number == batch.number:
            self._answer(CommandAnswer(known, self._catalog.version))
        return True

    def _on_commit(self, round_: int, entry: CatalogEntry, result: bool | UnavailableError) -> None:
        if round_ != self._round:
            return
        if isinstance(result, UnavailableError):
            self._fail(result)
        elif result:
            self._become_idle()
            self._broadcast(entry)
            self._conclude(entry.outcomes, entry.version)
            self._applier.apply(entry)
        else:
            self._read()

    def _on_read(
        self,
        round_: int,
        version: int,
        answers: list[tuple[CommandBatch, BatchOutcome]],
        result: CatalogHistory | UnavailableError,
    ) -> None:
        if round_ != self._round:
            return
        if isinstance(result, UnavailableError):
            self._fail(result)
        elif result.snapshot is None and not result.entries:
            self._become_idle()
            # A batch that was sent again meanwhile may have gone to another coordinator too.
            held = [outcome for batch, outcome in answers if self._batches.get(batch.node) is batch]
            self._conclude(held, version)
            self._set_can_commit(True)
        else:
            self._runtime.in_slices(self._catch_up(round_, result))

    def _catch_up(self, round_: int, history: CatalogHistory) -> Iterator[None]:
        yield from self._applier.catch_up_in_steps(history)
        # What was just applied may have taken the store away.
        if round_ == self._round:
            self._become_idle()
            self._set_can_commit(True)

    def _conclude(self, outcomes: list[BatchOutcome], version: int) -> None:
        for outcome in outcomes:
            batch = self._batches.get(outcome.node)
            if batch is not None and (batch.boot, batch.number) == (outcome.boot, outcome.number):
                del self._batches[outcome.node]
            self._answer(CommandAnswer(outcome, version))

    def _become_idle(self) -> None:
        self._busy = False
        self._runtime.defer(self._work)

    def _fail(self, error: UnavailableError) -> None:
        if self.can_commit:
            log.warning("this node cannot commit changes for now: %s", error)
        self._busy = False
        self._set_can_commit(False)
        self._probe_in(PROBE_FAILED_MS)

    def _set_can_commit(self, can_commit: bool) -> None:
        if can_commit != self.can_commit:
            self.can_commit = can_commit
            self._batches.clear()
            self._on_can_commit(can_commit)

    def _probe_in(self, delay_ms: int) -> None:
        if self._probe_timer is not None:
            self._probe_timer.cancel()
            self._probe_timer = None
        if self._store is not None:
            self._probe_timer = self._runtime.call_later(delay_ms, self._probe)

    def _probe(self) -> None:
        self._probe_in(PROBE_IDLE_MS)
        if not self._busy:
            self._read()

    def _read(self) -> None:
        assert self._store is not None
        self._busy = True
        version = self._catalog.version
        self._store.read(version, self._supervised(self._on_read, version, []))

    def _supervised(self, then: Callable[..., None], *known: object) -> Callable[[object], None]:
        """A store answers from outside the runtime, where a fault would only be logged."""
        begun = partial(then, self._round, *known)
        return lambda answer: self._runtime.run(partial(begun, answer))


def _outlives_restart(entry: CatalogEntry, catalog: Catalog) -> bool:
    records = entry.transaction.puts + entry.transaction.deletes
    queues = [record for record in records if isinstance(record, Queue)]
    by_id = {queue.id: queue for queue in queues}
    by_name = {(queue.vhost, queue.name): queue for queue in queues}
    for record in records:
        match record:
            case Exchange(durable=False):
                continue
            case Queue():
                queue: Queue | None = record
            case Placement(queue_id=queue_id):
                queue = by_id.get(queue_id) or catalog.queues_by_id.get(queue_id)
            case Binding(to_queue=True, vhost=vhost, destination=name):
                queue = catalog.queues.get((vhost, name)) or by_name.get((vhost, name))
            case _:
                return True
        if queue is None or (queue.durable and queue.owner is None):
            return True
    return False
