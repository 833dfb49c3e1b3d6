"""Delayed messages: how punctual they are, what a dead node does to them, and their memory."""

import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from statistics import median
from typing import Final

from benchmarks.brokers import Deployment, Stand, our_cluster
from benchmarks.client import BenchmarkError, call_all, connect, publish_frames
from benchmarks.load import MIB, Load
from benchmarks.probes import PERSISTENT
from benchmarks.series import Rule, Series
from warrenmq.client import requests
from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.errors import ClientError
from warrenmq.core.message.properties import with_headers
from warrenmq.core.message.tables import long_field
from warrenmq.protocols.amqp091.codec import frames, methods

_NAME: Final = "delayed"
# A body starts with the message's number, and the time at which it is due.
_STAMP: Final = struct.Struct(">qd")
_BODY_BYTES: Final = 256
_BATCH: Final = 250
_SOON_MS: Final = range(1_000, 10_000)
_TOMORROW_MS: Final = range(86_400_000, 2 * 86_400_000)


def study(stand: Stand, load: Load) -> Iterator[Series]:
    soon = range(load.scaled(_SOON_MS.start), load.scaled(_SOON_MS.stop))
    cluster, lateness = stand.deployment(3), []
    _declare(cluster)
    for count in map(load.scaled, (10_000, 100_000)):
        runs = [_p99_lateness(cluster, count, soon) for _ in range(load.repeats)]
        lateness.append((f"{count:,}", median(runs)))
    title = "p99 lateness, by delayed messages"
    yield Series(title, "ms", lateness, Rule(most=100, is_ratio=False))
    stand.close()
    yield _with_a_node_killed(load.scaled(100_000), soon)
    yield _memory(stand.fresh_deployment(), load)


def _p99_lateness(cluster: Deployment, count: int, delays_ms: range) -> float:
    late_ms = sorted(_run(cluster.ports[0], cluster.ports[1], count, delays_ms, lambda: None))
    if len(late_ms) < count or late_ms[0] < 0:
        raise BenchmarkError(f"{len(late_ms)} of {count} came, from {late_ms[0]:.1f} ms late")
    return late_ms[count * 99 // 100]


def _with_a_node_killed(count: int, delays_ms: range) -> Series:
    """Each node in turn, half way through the publishing, so that one of them led the delays."""
    faults = []
    for victim in range(3):
        with our_cluster(3) as nodes:
            _declare(Deployment(nodes.nodes))
            one, other = (node.port for node in nodes if node is not nodes[victim])
            late_ms = _run(one, other, count, delays_ms, nodes[victim].kill)
        faults.append((f"node {victim + 1}", count - sum(late >= 0 for late in late_ms)))
    if any(wrong for _, wrong in faults):
        raise BenchmarkError(f"delayed messages were LOST or early: {faults}")
    title = f"Of {count:,} delayed messages, lost or early, by node killed"
    return Series(title, "messages", faults, Rule(most=0, is_ratio=False))


def _memory(node: Deployment, load: Load) -> Series:
    _declare(node)
    points, pending = [], 0
    for count in map(load.scaled, (100_000, 1_000_000)):
        _publish(node.ports[0], count - pending, _TOMORROW_MS, lambda: None)
        pending = count
        time.sleep(load.seconds)
        points.append((f"{count:,}", node.memory_bytes() / MIB))
    return Series("Memory, by delayed messages waiting", "MiB", points, Rule(most=1.25))


def _declare(on: Deployment) -> None:
    on.mirror(_NAME)
    exchange = requests.declare_exchange(_NAME, "x-delayed-message", {"x-delayed-type": "direct"})
    call_all(on.ports[0], [exchange, requests.declare_queue(_NAME)])
    call_all(on.ports[0], [requests.bind(_NAME, _NAME, _NAME)])


def _run(
    publish_on: int, consume_on: int, count: int, delays_ms: range, half_way: Callable[[], None]
) -> list[float]:
    """How many milliseconds late each message that came first came."""
    with connect(consume_on) as consumer, ThreadPoolExecutor(1) as pool:
        consumer.call(requests.consume(_NAME, no_ack=True))
        arrivals = pool.submit(_receive, consumer, count)
        _publish(publish_on, count, delays_ms, half_way)
        return arrivals.result()


def _publish(port: int, count: int, delays_ms: range, half_way: Callable[[], None]) -> None:
    random = Random(count)
    with connect(port) as connection:
        connection.call(requests.select_confirms())
        for first in range(0, count, _BATCH):
            last = min(first + _BATCH, count)
            for number in range(first, last):
                delay_ms = random.choice(delays_ms)
                properties = with_headers(PERSISTENT, {b"x-delay": long_field(delay_ms)})
                body = _STAMP.pack(number, time.time() + delay_ms / 1000).ljust(_BODY_BYTES)
                connection.out.write(publish_frames(_NAME, properties, body, _NAME))
            if first <= count // 2 < last:
                connection.flush()
                half_way()
            while connection.expect(methods.BASIC_ACK).long_long() < last:
                pass


def _receive(consumer: BlockingConnection, count: int) -> list[float]:
    late_ms: dict[int, float] = {}
    # What has not come when the connection's patience ends is lost.
    with suppress(ClientError):
        while len(late_ms) < count:
            if consumer.await_frame() == frames.BODY:
                number, due = _STAMP.unpack_from(consumer.data, consumer.start)
                late_ms.setdefault(number, 1000 * (time.time() - due))
    return list(late_ms.values())
