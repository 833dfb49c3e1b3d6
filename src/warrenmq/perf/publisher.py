"""Sends numbered messages, and keeps count of their confirms."""

from time import monotonic_ns
from typing import Final, final

from librt.strings import read_i64_be
from mypy_extensions import i64

from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.connection import NO_FRAME
from warrenmq.perf.errors import PerfError
from warrenmq.perf.template import MessageTemplate
from warrenmq.protocols.amqp091.codec.frames import METHOD
from warrenmq.protocols.amqp091.codec.methods import BASIC_ACK, BASIC_NACK

# Enough for a system call to cost little per message, and little enough to keep stamps honest.
_BATCH_BYTES: Final = 64 * 1024


@final
class PerfPublisher:
    def __init__(
        self, connection: BlockingConnection, template: MessageTemplate, window: i64
    ) -> None:
        """`window` is how many messages may be unconfirmed, or 0 for no confirms."""
        self.connection = connection
        self.sent: i64 = 0
        self._template = template
        self._window = window
        # Every tag up to here is confirmed, and so are those in the set.
        self._floor: i64 = 0
        self._above_floor: set[int] = set()

    def confirmed(self) -> i64:
        return self._floor + len(self._above_floor)

    def is_settled(self) -> bool:
        return self.connection.is_flushed() and (self._window == 0 or self._floor == self.sent)

    def publish(self, limit: i64) -> bool:
        """Send a batch, stopping at `limit` messages in all. Returns whether more could follow."""
        if self._window:
            limit = min(limit, self.confirmed() + self._window)
        connection, number = self.connection, self.sent
        if not connection.flush() or number >= limit:
            return False
        out, template = connection.out, self._template
        now_ns: i64 = monotonic_ns()
        while number < limit and len(out) < _BATCH_BYTES:
            template.write(out, number, now_ns)
            number += 1
        self.sent = number
        return connection.flush() and number < limit

    def read(self) -> None:
        connection = self.connection
        while (kind := connection.next_frame()) != NO_FRAME:
            if kind != METHOD:
                continue
            method = connection.method()
            if method == BASIC_ACK:
                data, start = connection.data, connection.start
                self._confirm(read_i64_be(data, start + 4), data[start + 12] & 1 != 0)
            elif method == BASIC_NACK:
                raise PerfError(f"{connection.url} refused a message with a nack")
            else:
                connection.handle_unexpected()

    def _confirm(self, tag: i64, multiple: bool) -> None:
        if not 0 < tag <= self.sent:
            raise PerfError(f"{self.connection.url} confirmed a message that was never sent")
        if tag <= self._floor:
            return
        if not multiple and tag > self._floor + 1:
            self._above_floor.add(tag)
            return
        if self._above_floor:
            if multiple:
                self._above_floor = {other for other in self._above_floor if other > tag}
            while tag + 1 in self._above_floor:
                tag += 1
                self._above_floor.remove(tag)
        self._floor = tag
