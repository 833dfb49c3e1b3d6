"""Receives a queue's messages, and checks that each comes once, in order and whole."""

from time import monotonic_ns
from typing import Final, final

from librt.strings import read_i64_be, write_i64_be, write_u32_be
from mypy_extensions import i64

from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.connection import CHANNEL, NO_FRAME
from warrenmq.perf.errors import PerfError
from warrenmq.perf.latency import LatencyHistogram
from warrenmq.perf.scenario import STAMP_BYTES, Scenario
from warrenmq.protocols.amqp091.codec.frames import (
    BODY,
    BODY_SIZE_AT,
    FRAME_END,
    HEADER,
    METHOD,
    begin_frame,
)
from warrenmq.protocols.amqp091.codec.methods import BASIC_ACK, BASIC_DELIVER

# At full speed, one message in this many is timed. It is a prime, to keep out of step with batches.
_TIME_EVERY: Final = 61
_ACK_BYTES: Final = 13


@final
class PerfConsumer:
    def __init__(
        self,
        connection: BlockingConnection,
        queue: str,
        scenario: Scenario,
        filler: bytes,
        latencies: LatencyHistogram,
    ) -> None:
        self.connection = connection
        self.queue = queue
        self.received: i64 = 0
        self._filler = filler
        self._latencies = latencies
        self._size: i64 = scenario.size
        self._ack_every: i64 = scenario.ack
        # A drained message was stamped by another process, perhaps by another machine's clock.
        self._timed = scenario.mode != "drain"
        self._time_every: i64 = 1 if scenario.rate else _TIME_EVERY
        self._until_timed: i64 = 1
        # Priorities take turns, and order holds only within each: these are the numbers due next.
        self._priorities: i64 = scenario.priorities
        self._due_by_priority = list(range(scenario.priorities))
        self._tag: i64 = 0
        self._unacked: i64 = 0
        self._body_left: i64 = 0

    def read(self) -> None:
        connection = self.connection
        data = connection.data
        now_ns: i64 = monotonic_ns()
        while (kind := connection.next_frame()) != NO_FRAME:
            start = connection.start
            if kind == BODY:
                self._take_body(data, start, connection.end, now_ns)
            elif kind == HEADER:
                self._body_left = read_i64_be(data, start + BODY_SIZE_AT)
                if self._body_left != self._size:
                    raise self._fault(f"a message has {self._body_left} bytes, not {self._size}")
            elif kind == METHOD:
                if connection.method() != BASIC_DELIVER:
                    connection.handle_unexpected()
                elif self._body_left:
                    raise self._fault("a message was cut short")
                else:
                    consumer_tag_bytes: i64 = data[start + 4]
                    self._tag = read_i64_be(data, start + 5 + consumer_tag_bytes)

    def acknowledge(self) -> None:
        if self._unacked:
            out = self.connection.out
            begin_frame(out, METHOD, CHANNEL, _ACK_BYTES)
            write_u32_be(out, BASIC_ACK)
            write_i64_be(out, self._tag)
            out.append(1 if self._unacked > 1 else 0)
            out.append(FRAME_END)
            self._unacked = 0

    def _take_body(self, data: bytes, start: i64, end: i64, now_ns: i64) -> None:
        offset = self._size - self._body_left
        self._body_left -= end - start
        if self._body_left < 0 or offset + end - start < STAMP_BYTES:
            raise self._fault("a message's frames do not match its size")
        if offset == 0:
            self._check_number(read_i64_be(data, start))
            self._until_timed -= 1
            if self._until_timed == 0 and self._timed:
                self._until_timed = self._time_every
                self._latencies.add((now_ns - read_i64_be(data, start + 8)) // 1000)
            start += STAMP_BYTES
            offset = STAMP_BYTES
        if start < end:
            self._check_filler(data, start, end - start, offset - STAMP_BYTES)
        if self._body_left == 0:
            self.received += 1
            if self._ack_every:
                self._unacked += 1
                if self._unacked == self._ack_every:
                    self.acknowledge()

    def _check_number(self, number: i64) -> None:
        due = self.received
        if self._priorities > 1:
            priority = number % self._priorities
            due = self._due_by_priority[priority]
            self._due_by_priority[priority] = due + self._priorities
        if number > due:
            raise self._fault(f"message {due} is lost or late, as {number} came in its place")
        if number < due:
            raise self._fault(f"message {number} came twice")

    def _check_filler(self, data: bytes, start: i64, size: i64, offset: i64) -> None:
        filler = self._filler
        expected = filler if size == len(filler) else filler[offset : offset + size]
        if not data.startswith(expected, start):
            raise self._fault(f"a body is damaged, after {self.received} good ones")

    def _fault(self, what: str) -> PerfError:
        return PerfError(f"queue '{self.queue}': {what}")
