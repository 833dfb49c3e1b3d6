"""This node's copy of one queue's log."""

import logging
from typing import Final, final

from msgspec.structs import replace
from mypy_extensions import i64

from warrenmq.core.log.arrivals import ArrivalMarks
from warrenmq.core.log.deliveries.state import DeliveryState
from warrenmq.core.log.memory import MemoryBudget
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.log.messages.blocks import Blocks
from warrenmq.core.log.messages.index import MessageIndex
from warrenmq.core.log.messages.slots import PERSISTENT
from warrenmq.core.log.producers import forget_old_producers
from warrenmq.core.log.ranges import RangeBuilder, count_in, ids_in, subtract
from warrenmq.core.log.records import LogBatch, LogImage, ProducerSequence
from warrenmq.core.log.replica_log import ReplicaLog
from warrenmq.core.log.wal import WalWriter
from warrenmq.core.message.message import Message

# A message's id is its epoch above a counter. An epoch has one leader, so an id names the same
# message on every replica, and two logs agree exactly where they hold the same ids.
EPOCH_SHIFT: Final = 40
# A leader takes a new epoch long before its counter runs into the epoch's bits of an id.
_IDS_PER_EPOCH: Final = 1 << (EPOCH_SHIFT - 1)

logger = logging.getLogger(__name__)


@final
class QueueLog(ReplicaLog):
    """The state that a queue's batches have led to. The batches themselves are not kept."""

    def __init__(
        self,
        queue_id: int,
        durable: bool,
        wal: WalWriter,
        disk: Blocks,
        budget: MemoryBudget,
    ) -> None:
        super().__init__(queue_id)
        self.durable = durable
        self.wal = wal
        self.last_id: i64 = 0
        # As far as this replica knows; the leader may have committed more.
        self.committed_id: i64 = 0
        # Counted by the leader, as a mirror does not read a message in order to settle it.
        self.body_bytes: i64 = 0
        self.persistent_body_bytes: i64 = 0
        self.had_consumers = False
        # By publishing node, the last batch that was taken in.
        self.sequences: dict[str, ProducerSequence] = {}
        # How often each message has been returned, where the queue counts that.
        self.returns: dict[int, int] = {}
        self.deliveries = DeliveryState()
        self.arrivals = ArrivalMarks()
        # A batch has changed it since a checkpoint last described it.
        self.is_changed = True
        self.messages = MessageIndex(disk, budget, durable, self.note_loss)

    def note_original(self) -> None:
        self.deliveries.is_original = True

    def forget_deliveries(self) -> None:
        self.deliveries.clear()

    def needs_new_epoch(self) -> bool:
        return self.last_id % (1 << EPOCH_SHIFT) > _IDS_PER_EPOCH

    def batch(self, added: list[int], messages: list[Message]) -> LogBatch:
        """A batch that adds `messages` and otherwise changes nothing."""
        return LogBatch(
            self.epoch,
            None,
            added,
            MessageBatch(messages),
            {},
            [],
            {},
            self.last_id,
            self.committed_id,
            self.body_bytes,
            self.persistent_body_bytes,
            self.had_consumers,
        )

    def apply(self, batch: LogBatch) -> bool:
        """Follow a leader's batch. Returns whether it removed anything persistent."""
        messages = self.messages
        removed: i64 = 0
        self.is_changed = True
        if batch.keep is not None:
            removed = messages.remove_ranges(subtract(messages.held(), batch.keep))
            self.sequences = {}
            self.returns = {}
            self.deliveries.clear()
            self.arrivals = ArrivalMarks()
        if batch.arrivals is not None:
            self.arrivals.apply(batch.arrivals)
        added = batch.message_batch.messages
        position: i64 = 0
        for index in range(0, len(batch.added), 2):
            message_id: i64 = batch.added[index]
            end: i64 = batch.added[index + 1]
            while message_id < end:
                messages.add(message_id, added[position])
                message_id += 1
                position += 1
        self.returns.update(batch.returns)
        removed |= messages.remove_ranges(batch.settled)
        if self.returns:
            few = count_in(batch.settled) < len(self.returns)
            for returned_id in ids_in(batch.settled) if few else list(self.returns):
                if not messages.state(returned_id):
                    self.returns.pop(returned_id, None)
        self.sequences.update(batch.sequences)
        forget_old_producers(self.sequences)
        self.deliveries.apply(batch.deliveries, batch.settled)
        self.epoch = batch.epoch
        self.last_id = batch.last_id
        self.committed_id = batch.committed_id
        self.body_bytes = batch.body_bytes
        self.persistent_body_bytes = batch.persistent_body_bytes
        self.had_consumers = batch.had_consumers
        return removed & PERSISTENT != 0

    def persist(self, batch: LogBatch, removes_persistent: bool, forced: bool) -> bool:
        """Write ahead what a restart needs of an applied batch.

        Returns whether the batch counts as held only once `wal.last_index` is synced.
        """
        self.is_changed = True
        if not self.durable:
            return False
        persistent = _without_transient(batch)
        awaited = forced or bool(persistent.added)
        deliveries = batch.deliveries
        is_lasting = deliveries is not None and deliveries.is_lasting
        if awaited or removes_persistent or batch.returns or is_lasting:
            if self.arrivals.has_unsaved:
                persistent = replace(persistent, arrivals=self.arrivals.take_unsaved())
            self.wal.append(persistent)
        return awaited

    def finish_recovery(self) -> None:
        self.body_bytes = self.persistent_body_bytes
        self.had_consumers = False
        self.deliveries.is_recovered = True
        self.returns = {key: n for key, n in self.returns.items() if self.messages.state(key)}

    def state(self) -> LogBatch:
        """A batch that leads from an empty log to this one, except for its messages."""
        state = self.batch([], [])
        state.sequences = dict(self.sequences)
        state.returns = dict(self.returns)
        state.deliveries = self.deliveries.whole()
        state.arrivals = self.arrivals.whole()
        return state

    def restore(self, image: LogImage, sizes: dict[str, int]) -> None:
        self.damaged = image.damaged
        self.messages.restore(image.pages, sizes)
        self.apply(image.state)

    def note_loss(self, count: int) -> None:
        logger.error(
            "%d messages of the queue with id %016x are damaged or missing on this node's disk",
            count,
            self.queue_id,
        )
        self.damaged = True
        if self.on_damage is not None:
            self.on_damage()


def _without_transient(batch: LogBatch) -> LogBatch:
    messages = batch.message_batch.messages
    persistent = [message for message in messages if message.persistent]
    if len(persistent) == len(messages):
        return batch
    ids = RangeBuilder()
    if persistent:
        for message_id, message in zip(ids_in(batch.added), messages, strict=True):
            if message.persistent:
                ids.add(message_id)
    return replace(batch, added=ids.take(), message_batch=MessageBatch(persistent))
