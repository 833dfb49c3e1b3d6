"""AMQP 1.0 through a queue, driven by a client that does next to nothing for each message."""

import select
import socket
import struct
import time
from contextlib import closing
from statistics import median
from typing import Any, Final

from benchmarks.brokers import Deployment
from benchmarks.client import BenchmarkError, call_all
from benchmarks.load import Load
from benchmarks.rabbitmq import LOOPBACK
from warrenmq.client.requests import declare_queue, delete_queue
from warrenmq.core.message.amqp10 import codes
from warrenmq.core.message.amqp10.reading import decode_value
from warrenmq.core.message.amqp10.values import Described, plain, symbol, uint, ulong
from warrenmq.core.message.amqp10.writing import composite, encode_value
from warrenmq.protocols.amqp10.codec import frames

_QUEUE: Final = "amqp10-0"
# The sender's unsettled messages and the receiver's credit, as in the durable row of AMQP 0-9-1.
_IN_FLIGHT: Final = 1000
_ACCEPT_EVERY: Final = 100
# The sender pauses at this backlog, so that the rate is one that the queue can keep up.
_BACKLOG_MAX: Final = 5000
_WINDOW: Final = 2**30
_PATIENCE_SECONDS: Final = 30
# A client that is busy for more of the time may have been the limit.
_BUSY_SHARE_MAX: Final = 0.8
# Stands in the template for the delivery's id, its tag and the message's id.
_NUMBER: Final = b"\xee\xee\xee\xee"
_SIZE: Final = struct.Struct(">I").unpack_from


def measure_amqp10(node: Deployment, load: Load, size: int, durable: bool) -> tuple[float, float]:
    """Messages a second, and the broker's CPU time for each in µs."""
    _run(node, min(load.seconds, 1.0), size, durable)
    runs = [_run(node, load.seconds, size, durable) for _ in range(load.repeats)]
    return median(rate for rate, _ in runs), median(cpu_us for _, cpu_us in runs)


def _run(node: Deployment, seconds: float, size: int, durable: bool) -> tuple[float, float]:
    port = node.ports[0]
    call_all(port, [declare_queue(_QUEUE)])
    with closing(_Sender(port, size, durable)) as sender, closing(_Receiver(port)) as receiver:
        cpu_before, own_before, started = node.cpu_seconds(), time.process_time(), time.monotonic()
        while (elapsed := time.monotonic() - started) < seconds:
            sender.send(receiver.count + _BACKLOG_MAX)
            ready, _, _ = select.select([sender, receiver], [], [], _PATIENCE_SECONDS)
            if not ready:
                raise BenchmarkError(f"nothing arrived for {_PATIENCE_SECONDS} s")
            for link in ready:
                link.read()
        busy_share = (time.process_time() - own_before) / elapsed
        cpu_seconds = node.cpu_seconds() - cpu_before
    call_all(port, [delete_queue(_QUEUE)])
    if busy_share > _BUSY_SHARE_MAX:
        raise BenchmarkError(f"the load generator was busy {busy_share:.0%} of the time")
    count = max(1, min(sender.accepted, receiver.count))
    return count / elapsed, cpu_seconds * 1e6 / count


class _Link:
    """A connection with one session and one link."""

    def __init__(self, port: int, is_receiver: bool) -> None:
        self.socket = socket.create_connection((LOOPBACK, port), _PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Of the transfers that have arrived.
        self.count = 0
        self._unread = b""
        self._seen: set[object] = set()
        login = composite(frames.SASL_INIT, [symbol("PLAIN"), b"\0guest\0guest"])
        self._start(frames.SASL_HEADER, frames.frame(0, login, frames.SASL_FRAME))
        self._await(frames.SASL_OUTCOME)
        self._start(frames.AMQP_HEADER, frames.frame(0, composite(frames.OPEN, ["benchmark"])))
        self._await(frames.OPEN)
        self._say(frames.BEGIN, None, uint(0), uint(_WINDOW), uint(_WINDOW))
        address: list[object] = [f"/queues/{_QUEUE}"]
        source = composite(frames.SOURCE, address if is_receiver else [])
        target = composite(frames.TARGET, [] if is_receiver else address)
        ends = [source, target, None, None, None if is_receiver else uint(0)]
        self._say(frames.ATTACH, "benchmark", uint(0), is_receiver, None, None, *ends)
        self._await(frames.ATTACH)

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def read(self) -> None:
        arrived = self.socket.recv(1 << 20)
        if not arrived:
            raise BenchmarkError("the broker closed the connection")
        data, at = self._unread + arrived, 0
        end = len(data)
        while at + 8 <= end and (after := at + _SIZE(data, at)[0]) <= end:
            if after > at + 8 and data[at + 10] == frames.TRANSFER:
                self.count += 1
            elif after > at + 8:
                self._take(decode_value(data[at + 8 : after]))
            at = after
        self._unread = data[at:]

    def _hear(self, code: object, fields: list[Any]) -> None:
        pass

    def _take(self, performative: object) -> None:
        assert isinstance(performative, Described) and isinstance(performative.value, list)
        code = plain(performative.descriptor)
        if code in (frames.DETACH, frames.END, frames.CLOSE):
            raise BenchmarkError(f"the broker ended the link: {performative.value}")
        self._seen.add(code)
        self._hear(code, [*map(plain, performative.value), *[None] * 8])

    def _start(self, header: bytes, first_frame: bytes) -> None:
        self.socket.sendall(header + first_frame)
        if self.socket.recv(len(header)) != header:
            raise BenchmarkError("the broker does not speak AMQP 1.0")

    def _await(self, code: int) -> None:
        while code not in self._seen:
            self.read()

    def _say(self, code: int, *fields: object) -> None:
        self.socket.sendall(frames.frame(0, composite(code, list(fields))))


class _Sender(_Link):
    """Each message has an id of its own, so that no broker can take one for the last."""

    def __init__(self, port: int, size: int, durable: bool) -> None:
        self.accepted = self._sent = self._credit_end = self._window_end = 0
        super().__init__(port, False)
        number = int.from_bytes(_NUMBER)
        sections = [
            composite(frames.TRANSFER, [uint(0), uint(number), _NUMBER, uint(0), False]),
            composite(codes.HEADER, [durable]),
            composite(codes.PROPERTIES, [ulong(number)]),
            Described(ulong(codes.DATA), bytes(size)),
        ]
        body = b"".join(map(encode_value, sections))
        self._template = (8 + len(body)).to_bytes(4) + b"\2\0\0\0" + body
        self._places = [at for at in range(len(body)) if self._template.startswith(_NUMBER, at)]

    def send(self, until: int) -> None:
        end = min(until, self._credit_end, self._window_end, self.accepted + _IN_FLIGHT)
        if (count := end - self._sent) <= 0:
            return
        batch, step = bytearray(self._template) * count, len(self._template)
        numbers = struct.pack(f">{count}I", *range(self._sent, end))
        for place in self._places:
            for byte in range(4):
                batch[place + byte :: step] = numbers[byte::4]
        self.socket.sendall(batch)
        self._sent = end

    def _hear(self, code: object, fields: list[Any]) -> None:
        if code == frames.BEGIN:
            self._window_end = fields[2]
        elif code == frames.FLOW:
            self._window_end = fields[0] + fields[1]
            if fields[4] is not None:
                self._credit_end = fields[5] + fields[6]
        elif code == frames.DISPOSITION:
            if plain(fields[4].descriptor) != frames.ACCEPTED:
                raise BenchmarkError(f"a message was not accepted: {fields[4]}")
            self.accepted += 1 if fields[2] is None else fields[2] - fields[1] + 1


class _Receiver(_Link):
    def __init__(self, port: int) -> None:
        self._settled = 0
        super().__init__(port, True)
        self.socket.sendall(self._flow())

    def read(self) -> None:
        super().read()
        if self.count - self._settled >= _ACCEPT_EVERY:
            ids, accepted = [uint(self._settled), uint(self.count - 1)], frames.ACCEPTED
            settlement = composite(frames.DISPOSITION, [True, *ids, True, composite(accepted, [])])
            self._settled = self.count
            self.socket.sendall(frames.frame(0, settlement) + self._flow())

    def _flow(self) -> bytes:
        numbers = (self.count, _WINDOW, 0, _WINDOW, 0, self.count, _IN_FLIGHT)
        return frames.frame(0, composite(frames.FLOW, [uint(number) for number in numbers]))
