"""A light client that shows how a broker treats others while something heavy happens."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Final

from benchmarks.client import BenchmarkError, connect, publish_frames, wait_for
from warrenmq.client import requests
from warrenmq.client.blocking import BlockingConnection
from warrenmq.core.message import properties
from warrenmq.protocols.amqp091.codec import frames, methods
from warrenmq.protocols.amqp091.codec.arguments import long_long, short

PERSISTENT: Final = short(properties.DELIVERY_MODE) + b"\x02"
# The probe's own share of any gap that it reports.
_PAUSE_SECONDS: Final = 0.002
# Above any of `warrenmq perf`'s numbers, so that both can use one queue.
_FIRST_NUMBER: Final = 1 << 48


class Sender:
    """Publishes persistent, numbered messages, and remembers which were confirmed."""

    def __init__(self, connection: BlockingConnection) -> None:
        self.confirmed: dict[str, set[int]] = {}
        self._connection = connection
        self._sent = 0
        connection.call(requests.select_confirms())

    def send_to_each(self, queues: Sequence[str]) -> None:
        """Returns once each queue has confirmed a message. A nack is tried again."""
        waiting = dict(map(self._publish, queues))
        while waiting:
            method, tag, multiple = self._await_answer()
            for answered in [t for t in waiting if t <= tag] if multiple else [tag]:
                queue = waiting.pop(answered)
                if method == methods.BASIC_ACK:
                    self.confirmed.setdefault(queue, set()).add(_FIRST_NUMBER + answered)
                else:
                    waiting.update([self._publish(queue)])

    def _publish(self, queue: str) -> tuple[int, str]:
        self._sent += 1
        body = long_long(_FIRST_NUMBER + self._sent)
        self._connection.out.write(publish_frames(queue, PERSISTENT, body))
        return self._sent, queue

    def _await_answer(self) -> tuple[int, int, bool]:
        connection = self._connection
        while True:
            if connection.await_frame() != frames.METHOD:
                continue
            answer = connection.arguments()
            if answer.method in (methods.BASIC_ACK, methods.BASIC_NACK):
                return answer.method, answer.long_long(), answer.flag()
            connection.handle_unexpected()


class Probe:
    """Publishes one message at a time from a thread, and times the confirms."""

    def __init__(self, sender: Sender, queue: str, pool: ThreadPoolExecutor) -> None:
        self.longest_gap = 0.0
        self.confirmed = sender.confirmed
        self._confirms = 0
        self._stopping = False
        self._job: Future[None] = pool.submit(self._run, sender, queue)

    def await_confirms(self, count: int = 20) -> None:
        goal = self._confirms + count
        wait_for("confirms", lambda: self._confirms >= goal or self._job.done())
        if self._job.done():
            self._job.result()

    def stop(self) -> None:
        self._stopping = True

    def _run(self, sender: Sender, queue: str) -> None:
        sender.send_to_each([queue])
        previous = time.monotonic()
        while not self._stopping:
            time.sleep(_PAUSE_SECONDS)
            sender.send_to_each([queue])
            now = time.monotonic()
            self.longest_gap = max(self.longest_gap, now - previous)
            self._confirms += 1
            previous = now


@contextmanager
def probing(port: int, queue: str) -> Iterator[Probe]:
    """Confirms flow before the block starts, and again before it is left."""
    with connect(port) as connection, ThreadPoolExecutor(1) as pool:
        probe = Probe(Sender(connection), queue, pool)
        try:
            probe.await_confirms()
            yield probe
            probe.await_confirms()
        finally:
            probe.stop()


def check_nothing_lost(port: int, confirmed: dict[str, set[int]]) -> None:
    """Empty each queue, and fail unless a body starts with each of its numbers."""
    with connect(port) as connection:
        for queue, numbers in confirmed.items():
            if lost := numbers - _drain(connection, queue):
                raise BenchmarkError(f"{queue} LOST {len(lost)} of {len(numbers)} confirmed")


def _drain(connection: BlockingConnection, queue: str) -> set[int]:
    left = connection.depth_of(queue)
    connection.call(requests.consume(queue, no_ack=True))
    numbers = set()
    while left:
        kind = connection.await_frame()
        if kind == frames.BODY:
            numbers.add(int.from_bytes(connection.data[connection.start : connection.start + 8]))
            left -= 1
        elif kind == frames.METHOD and connection.method() != methods.BASIC_DELIVER:
            connection.handle_unexpected()
    connection.call(requests.cancel())
    return numbers
