"""What partitions take off the busiest node, with a publisher and a consumer on every node."""

import selectors
import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median
from typing import Final

from benchmarks.brokers import Deployment, Stand
from benchmarks.client import PATIENCE_SECONDS, BenchmarkError, call_all, connect, publish_frames
from benchmarks.load import Load
from benchmarks.probes import PERSISTENT
from benchmarks.series import Rule, Series
from warrenmq.client import requests
from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.connection import NO_FRAME
from warrenmq.protocols.amqp091.codec import frames
from warrenmq.protocols.amqp091.codec.arguments import short

_NODES: Final = 3
_BODY: Final = bytes(256)
_BATCH: Final = 250
_PREFETCH: Final = 1_000
# Sent and not yet received, over all the nodes.
_BACKLOG: Final = _NODES * _PREFETCH


def study(stand: Stand, load: Load) -> Iterator[Series]:
    cluster = stand.deployment(_NODES)
    cluster.mirror("thrice-")
    cluster.mirror("twice-", {"ha-mode": "exactly", "ha-params": 2})
    for prefix, kind, properties in (
        ("once-", "transient", short(0)),
        ("once-", "persistent", PERSISTENT),
        ("twice-", "persistent, two copies", PERSISTENT),
        ("thrice-", "persistent, three copies", PERSISTENT),
    ):
        points = []
        for label, arguments in (("plain", {}), ("3 partitions", {"x-partitions": _NODES})):
            queue = f"{prefix}{len(arguments)}"
            call_all(cluster.ports[0], [requests.declare_queue(queue, dict(arguments))])
            batch = publish_frames(queue, properties, _BODY) * _BATCH
            costs = [_cost(cluster, queue, batch, 2 * load.seconds) for _ in range(load.repeats)]
            call_all(cluster.ports[0], [requests.delete_queue(queue)])
            points.append((label, median(costs)))
        yield Series(f"Busiest node's CPU per message, {kind}", "µs", points, Rule(most=0.5))


def _cost(cluster: Deployment, queue: str, batch: bytes, seconds: float) -> float:
    nodes = [Deployment([node]) for node in cluster.nodes]
    with ExitStack() as stack:
        publishers = [stack.enter_context(connect(port)) for port in cluster.ports]
        consumers = [stack.enter_context(connect(port)) for port in cluster.ports]
        for consumer in consumers:
            consumer.call(requests.limit_prefetch(_PREFETCH))
            consumer.call(requests.consume(queue, no_ack=False))
        before = [node.cpu_seconds() for node in nodes]
        messages = _flow(publishers, consumers, batch, time.monotonic() + seconds)
        spent = [node.cpu_seconds() - start for node, start in zip(nodes, before, strict=True)]
    return max(spent) * 1e6 / messages


def _flow(
    publishers: list[BlockingConnection],
    consumers: list[BlockingConnection],
    batch: bytes,
    until: float,
) -> int:
    """Returns how many messages were sent, once as many have arrived."""
    sent, received = 0, dict.fromkeys(consumers, 0)
    with selectors.DefaultSelector() as selector:
        for consumer in consumers:
            selector.register(consumer.descriptor, selectors.EVENT_READ, consumer)
        while (backlog := sent - sum(received.values())) or time.monotonic() < until:
            if time.monotonic() > until + PATIENCE_SECONDS:
                raise BenchmarkError(f"{backlog} of {sent} messages never arrived")
            has_room = backlog + _NODES * _BATCH <= _BACKLOG and time.monotonic() < until
            for publisher in publishers:
                if has_room:
                    publisher.out.write(batch)
                    sent += _BATCH
                publisher.flush()
            for key, _ in selector.select(0 if has_room else 0.01):
                received[key.data] = _acknowledge_arrivals(key.data, received[key.data])
    return sent


def _acknowledge_arrivals(consumer: BlockingConnection, count: int) -> int:
    before = count
    consumer.receive()
    while (kind := consumer.next_frame()) != NO_FRAME:
        count += kind == frames.BODY
    if count > before:
        consumer.send(requests.ack(count, multiple=True))
        consumer.flush()
    return count
