"""How a leader writes its log: each change applies at once and joins the open batch."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64

from warrenmq.amqp.message import Message
from warrenmq.log.log_records import Batch, Mark
from warrenmq.log.page import PERSISTENT
from warrenmq.log.queue_log import EPOCH_SHIFT, QueueLog
from warrenmq.log.ranges import RangeBuilder


@final
class Journal:
    def __init__(self, log: QueueLog, epoch: int, on_opened: Callable[[], None]) -> None:
        self.log = log
        log.epoch = epoch
        log.last_id = epoch << EPOCH_SHIFT
        self.is_open = False
        self.removes_persistent = False
        self._on_opened = on_opened
        self._cut_at_id: i64 = log.last_id
        self._added: list[Message] = []
        self._settled = RangeBuilder()
        self._returns: dict[int, int] = {}
        self._marks: dict[str, Mark] = {}

    def add(self, message: Message) -> None:
        log = self.log
        log.last_id += 1
        log.messages.add(log.last_id, message)
        log.body_bytes += message.size
        if message.persistent and log.durable:
            log.persistent_body_bytes += message.size
        self._added.append(message)
        self.open()

    def settle(self, message_id: i64, body_bytes: i64) -> None:
        log = self.log
        log.body_bytes -= body_bytes
        if log.messages.remove(message_id) & PERSISTENT:
            log.persistent_body_bytes -= body_bytes
            self.removes_persistent = True
        if log.returns:
            log.returns.pop(message_id, None)
        self._settled.add(message_id)
        self.open()

    def count_return(self, message_id: int) -> int:
        count = self.log.returns.get(message_id, 0) + 1
        self.log.returns[message_id] = self._returns[message_id] = count
        self.open()
        return count

    def mark(self, node: str, mark: Mark) -> None:
        self.log.marks[node] = self._marks[node] = mark
        self.open()

    def note_consumer(self) -> None:
        if not self.log.had_consumers:
            self.log.had_consumers = True
            self.open()

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._on_opened()

    def cut(self) -> Batch:
        """Close the open batch."""
        log = self.log
        if not log.messages.count:
            # The totals can drift when messages are lost to damage.
            log.body_bytes = log.persistent_body_bytes = 0
        added: list[int] = [self._cut_at_id + 1, log.last_id + 1] if self._added else []
        batch = log.batch(added, self._added)
        batch.settled = self._settled.take()
        batch.returns = self._returns
        batch.marks = self._marks
        self._cut_at_id = log.last_id
        self._added = []
        self._returns = {}
        self._marks = {}
        self.is_open = self.removes_persistent = False
        return batch
