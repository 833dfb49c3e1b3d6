"""What the benchmarks ask of a broker besides load."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Final

from librt.strings import BytesWriter

from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.connection import CHANNEL
from warrenmq.client.requests import Request, text
from warrenmq.client.url import BrokerUrl
from warrenmq.protocols.amqp091.codec import frames
from warrenmq.protocols.amqp091.codec.arguments import short
from warrenmq.protocols.amqp091.codec.methods import BASIC_PUBLISH

# RabbitMQ needs most of a minute to recover a deep queue on a small machine.
PATIENCE_SECONDS: Final = 120.0
# A channel's changes are committed one by one, while those of many channels share a transaction.
_PARALLEL_CONNECTIONS: Final = 200


class BenchmarkError(Exception):
    """A measurement could not be taken, or the broker broke a promise."""


def connect(port: int, heartbeat: int = 0) -> BlockingConnection:
    return BlockingConnection(BrokerUrl(port=port), "benchmark", PATIENCE_SECONDS, None, heartbeat)


def depth_of(port: int, queue: str) -> int:
    with connect(port) as connection:
        return connection.depth_of(queue)


def publish_frames(queue: str, properties: bytes, body: bytes, exchange: str = "") -> bytes:
    out = BytesWriter()
    address = text(exchange) + text(queue)
    frames.write_method(out, CHANNEL, BASIC_PUBLISH, short(0) + address + b"\0")
    frames.write_content_header(out, CHANNEL, properties, len(body))
    frames.write_frame(out, frames.BODY, CHANNEL, body)
    return out.getvalue()


def call_all(port: int, requests: Sequence[Request]) -> None:
    """In no particular order."""
    count = min(len(requests), _PARALLEL_CONNECTIONS)
    with ExitStack() as stack:
        shares = [(stack.enter_context(connect(port)), requests[i::count]) for i in range(count)]
        for connection, share in shares:
            for request in share:
                connection.send(request)
            connection.flush()
        for connection, share in shares:
            for request in share:
                connection.expect(request.answer)


def wait_for(what: str, condition: Callable[[], object], every: float = 0.01) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"waited {PATIENCE_SECONDS:g} s for {what}")
        time.sleep(every)
