"""The leader's writes to a queue's log."""

from collections.abc import Callable
from typing import final

from msgspec.structs import replace
from mypy_extensions import i64

from warrenmq.core.log.arrivals import MARK_EVERY_MS
from warrenmq.core.log.deliveries.records import DeliveryChanges, DeliveryMarks
from warrenmq.core.log.messages.index import NO_ID
from warrenmq.core.log.messages.slots import PERSISTENT
from warrenmq.core.log.queue_log import EPOCH_SHIFT, QueueLog
from warrenmq.core.log.ranges import RangeBuilder
from warrenmq.core.log.records import LogBatch, ProducerSequence
from warrenmq.core.message.message import Message


@final
class LogWriter:
    """Applies each change at once and adds it to the open batch, until `cut` closes that."""

    def __init__(self, log: QueueLog, epoch: int, on_opened: Callable[[], None]) -> None:
        self.log = log
        log.deliveries.marks = _inherited_marks(log, epoch)
        log.deliveries.is_recovered = False
        log.epoch = epoch
        log.last_id = epoch << EPOCH_SHIFT
        self.first_id: i64 = log.last_id + 1
        self.is_open = False
        self._adds_persistent = False
        self.removes_persistent = False
        self._on_opened = on_opened
        self._cut_at_id: i64 = log.last_id
        self._added: list[Message] = []
        self._settled = RangeBuilder()
        self._returns: dict[int, int] = {}
        self._sequences: dict[str, ProducerSequence] = {}
        self._deliveries: DeliveryChanges | None = DeliveryChanges(log.deliveries.marks, [], {})
        self._redelivered = RangeBuilder()
        self._dead: dict[str, RangeBuilder] = {}
        self._arrivals: list[int] | None = None
        self._marked_ms: i64 = -MARK_EVERY_MS
        # The log holds nothing before this id.
        self._oldest_id: i64 = 1
        # Set while a backup holds a snapshot, which has to keep what is about to leave.
        self.before_settling: Callable[[int], None] | None = None

    def note_arrival(self, wall_ms: i64) -> None:
        """Call before adding what has arrived at this time."""
        if not self._marked_ms <= wall_ms < self._marked_ms + MARK_EVERY_MS:
            self._marked_ms = wall_ms
            next_id = self.log.last_id + 1
            earlier = [] if self._arrivals is None else self._arrivals[1:]
            self._arrivals = [self.oldest_id() or next_id, *earlier, next_id, wall_ms]
            self.log.arrivals.apply(self._arrivals)

    def oldest_id(self) -> i64:
        """The first id that the log holds, or NO_ID."""
        if not self.log.messages.count:
            return NO_ID
        self._oldest_id = self.log.messages.find(self._oldest_id)
        return self._oldest_id

    def add(self, message: Message) -> None:
        log = self.log
        log.last_id += 1
        log.messages.add(log.last_id, message)
        log.body_bytes += message.size
        if message.persistent and log.durable:
            log.persistent_body_bytes += message.size
            self._adds_persistent = True
        self._added.append(message)
        self.open()

    def settle(self, message_id: i64, body_bytes: i64) -> None:
        log, before_settling = self.log, self.before_settling
        if before_settling is not None:
            before_settling(message_id)
        log.body_bytes -= body_bytes
        if log.messages.remove(message_id) & PERSISTENT:
            log.persistent_body_bytes -= body_bytes
            self.removes_persistent = True
        if log.returns:
            log.returns.pop(message_id, None)
        self._settled.add(message_id)
        self.open()

    def count_return(self, message_id: int, times: int = 1) -> int:
        count = self.log.returns.get(message_id, 0) + times
        self.log.returns[message_id] = self._returns[message_id] = count
        self.open()
        return count

    def note_sequence(self, node: str, sequence: ProducerSequence) -> None:
        self.log.sequences[node] = self._sequences[node] = sequence
        self.open()

    def set_marks(self, marks: DeliveryMarks) -> None:
        self.log.deliveries.marks = self._delivery_changes().marks = marks

    def advance_marks(self, marks: DeliveryMarks) -> None:
        """Like `set_marks`, for a change that needs no write to disk."""
        if self._deliveries is None:
            self._deliveries = DeliveryChanges(None, [], {}, False)
        self.log.deliveries.marks = self._deliveries.marks = marks
        self.open()

    def note_redelivered(self, message_id: i64) -> None:
        self._delivery_changes()
        self.log.deliveries.redelivered.add(message_id, message_id + 1)
        self._redelivered.add(message_id)

    def note_headers(self, message_id: int, headers: bytes) -> None:
        changes = self._delivery_changes()
        if changes.headers is None:
            changes.headers = {}
        changes.headers[message_id] = headers
        self.log.deliveries.set_headers(message_id, headers)

    def note_dead(self, message_id: i64, reason: str) -> None:
        """The log's own state has it from the next cut on."""
        self._delivery_changes()
        ids = self._dead.get(reason)
        if ids is None:
            ids = self._dead[reason] = RangeBuilder()
        ids.add(message_id)

    def note_consumer(self) -> None:
        if not self.log.had_consumers:
            self.log.had_consumers = True
            self.open()

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._on_opened()

    def is_for_disk(self) -> bool:
        """Whether the open batch may hold something that a restart needs."""
        return (
            self._adds_persistent
            or self.removes_persistent
            or self._deliveries is not None
            or bool(self._returns)
        )

    def skip(self) -> dict[str, ProducerSequence]:
        """Close a batch that neither the disk nor a mirror needs. Returns its sequences."""
        log, sequences = self.log, self._sequences
        log.is_changed = True
        if not self._settled.is_empty():
            log.deliveries.apply(None, self._settled.take())
        self._added.clear()
        self._arrivals = None
        self._sequences = {}
        self._close()
        return sequences

    def cut(self) -> LogBatch:
        """Close the open batch."""
        log = self.log
        added: list[int] = [self._cut_at_id + 1, log.last_id + 1] if self._added else []
        self._close()
        batch = log.batch(added, self._added)
        batch.settled = self._settled.take()
        batch.returns = self._returns
        batch.sequences = self._sequences
        batch.arrivals, self._arrivals = self._arrivals, None
        changes = batch.deliveries = self._deliveries
        if changes is not None:
            changes.redelivered = self._redelivered.take()
            changes.dead = {reason: ids.take() for reason, ids in self._dead.items()}
            self._deliveries = None
            self._dead = {}
        log.deliveries.apply(changes, batch.settled)
        self._added = []
        self._returns = {}
        self._sequences = {}
        return batch

    def _close(self) -> None:
        log = self.log
        if not log.messages.count:
            # The totals can drift when messages are lost to damage.
            log.body_bytes = log.persistent_body_bytes = 0
            self._oldest_id = log.last_id + 1
        self._cut_at_id = log.last_id
        self.is_open = self._adds_persistent = self.removes_persistent = False

    def _delivery_changes(self) -> DeliveryChanges:
        if self._deliveries is None:
            self._deliveries = DeliveryChanges(None, [], {})
        elif not self._deliveries.is_lasting:
            self._deliveries.is_lasting = True
        self.open()
        return self._deliveries


def _inherited_marks(log: QueueLog, epoch: int) -> DeliveryMarks:
    """The marks for a new leader, saying which deliveries its copy of the log may have missed."""
    state, first_id = log.deliveries, epoch << EPOCH_SHIFT
    marks = state.marks
    if marks.epoch != log.epoch or not (log.epoch or state.is_original):
        return DeliveryMarks(epoch, unknown_through=first_id, gap_epoch=epoch)
    if state.is_recovered:
        unknown_through = first_id if marks.recipients else marks.unknown_through
        return replace(marks, epoch=epoch, unknown_through=unknown_through, gap_epoch=epoch)
    return replace(marks, epoch=epoch)
