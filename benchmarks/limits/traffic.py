"""Publishing and consuming for the cases, with bodies of any size."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from librt.strings import BytesWriter

from benchmarks.client import BenchmarkError, connect
from benchmarks.load import MIB
from benchmarks.probes import PERSISTENT
from warrenmq.client import requests
from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.connection import CHANNEL
from warrenmq.client.requests import text
from warrenmq.protocols.amqp091.codec import frames, methods
from warrenmq.protocols.amqp091.codec.arguments import short

BODY_FRAME_BYTES: Final = 128 * 1024 - frames.OVERHEAD
# What a well-behaved publisher has unconfirmed.
_WINDOW_BYTES: Final = MIB
_WINDOW_MESSAGES: Final = 2000
_POLL_SECONDS: Final = 0.1


def message(key: str, body: bytes, properties: bytes = PERSISTENT, exchange: str = "") -> bytes:
    out = BytesWriter()
    address = short(0) + text(exchange) + text(key) + b"\0"
    frames.write_method(out, CHANNEL, methods.BASIC_PUBLISH, address)
    frames.write_content_header(out, CHANNEL, properties, len(body))
    for start in range(0, len(body), BODY_FRAME_BYTES):
        frames.write_frame(out, frames.BODY, CHANNEL, body[start : start + BODY_FRAME_BYTES])
    return out.getvalue()


def publish(port: int, messages: Iterable[bytes]) -> None:
    """Returns once every one is confirmed."""
    with connect(port) as connection:
        connection.call(requests.select_confirms())
        sent = confirmed = 0
        for each in messages:
            connection.out.write(each)
            sent += 1
            if len(connection.out) >= _WINDOW_BYTES or sent - confirmed >= _WINDOW_MESSAGES:
                _await_confirms(connection, confirmed + 1, sent)
                confirmed = sent
        _await_confirms(connection, confirmed + 1, sent)


def _await_confirms(connection: BlockingConnection, first: int, last: int) -> None:
    waiting = set(range(first, last + 1))
    while waiting:
        if connection.await_frame() != frames.METHOD:
            continue
        answer = connection.arguments()
        if answer.method == methods.BASIC_ACK:
            tag = answer.long_long()
            waiting.difference_update(range(first, tag + 1) if answer.flag() else [tag])
        elif answer.method == methods.BASIC_NACK:
            raise BenchmarkError("a message was refused")
        else:
            connection.handle_unexpected()


def get(connection: BlockingConnection, queue: str, no_ack: bool = True) -> bytes:
    connection.send(requests.get(queue, no_ack))
    while connection.await_frame() != frames.METHOD or connection.method() != methods.BASIC_GET_OK:
        if connection.method() == methods.BASIC_GET_EMPTY:
            raise BenchmarkError(f"{queue} is empty")
        connection.handle_unexpected()
    return _read_body(connection)


def deliveries(connection: BlockingConnection, count: int) -> Iterator[bytes]:
    for _ in range(count):
        connection.expect(methods.BASIC_DELIVER)
        yield _read_body(connection)


def drain(connection: BlockingConnection, queue: str) -> list[bytes]:
    depth = connection.depth_of(queue)
    connection.call(requests.consume(queue, no_ack=True))
    bodies = list(deliveries(connection, depth))
    connection.call(requests.cancel())
    return bodies


def _read_body(connection: BlockingConnection) -> bytes:
    connection.await_frame()
    left = int.from_bytes(connection.data[connection.start + 4 : connection.start + 12])
    parts = []
    while left:
        if connection.await_frame() == frames.BODY:
            parts.append(connection.payload())
            left -= len(parts[-1])
    return b"".join(parts)


def consumers_of(port: int, queue: str) -> int:
    with connect(port) as connection:
        return requests.read_depth(connection.call(requests.inspect_queue(queue))).consumers


def comes_true(condition: Callable[[], bool], within_seconds: float) -> bool:
    deadline = time.monotonic() + within_seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
