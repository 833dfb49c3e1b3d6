"""The rows that every broker runs, and what WarrenMQ aims for in each."""

import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median
from typing import Final

from benchmarks.amqp10 import measure_amqp10
from benchmarks.brokers import OURS, RABBITMQ_VERSIONS, Deployment, Stand
from benchmarks.celery_load import measure_tasks
from benchmarks.client import BenchmarkError, connect, depth_of, wait_for
from benchmarks.load import DURABLE, MIB, UNBATCHED, UNBATCHED_QUEUES, Load
from benchmarks.shovel import measure_shovel
from benchmarks.streams import measure_replay, measure_writes
from warrenmq.client.errors import ClientError
from warrenmq.client.requests import declare_exclusive_queue, delete_queue

_ONE_CONFIRM: Final = "--size 1024 --persistent --confirm 1 --ack 1"
_BACKLOG_MESSAGES: Final = 1_000_000
_BACKLOG: Final = "backlog-"
_BACKLOG_QUEUE: Final = f"{_BACKLOG}0"


@dataclass(frozen=True)
class Figure:
    value: float
    cpu_us: float | None = None


Measure = Callable[[Stand, Load], Figure]


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    unit: str
    # The ratio to RabbitMQ: the least for a rate, and the most for a time or a size.
    target: float | None
    measure: Measure
    rivals: tuple[str, ...] = RABBITMQ_VERSIONS

    @property
    def is_rate(self) -> bool:
        return self.unit == "/s"


def _rate_row(
    key: str, title: str, target: float, options: str, nodes: int = 1, queues: int = 1
) -> Row:
    def measure(stand: Stand, load: Load) -> Figure:
        sample = load.medians(stand.deployment(nodes), f"{key}-", options, queues, warm_up=True)
        return Figure(sample.rate, sample.cpu_us)

    return Row(key, title, "/s", target, measure)


def _latency(stand: Stand, load: Load) -> Figure:
    options = "--size 256 --rate 5000 --ack 1"
    sample = load.medians(stand.deployment(), "latency-", options, warm_up=True)
    return Figure(sample.p99_us, sample.cpu_us)


def _mirrored(stand: Stand, load: Load) -> Figure:
    cluster = stand.deployment(3)
    options = f"{DURABLE} {cluster.mirror('mirrored-')}"
    sample = load.medians(cluster, "mirrored-", options, warm_up=True)
    return Figure(sample.rate, sample.cpu_us)


def _tls(stand: Stand, load: Load) -> Figure:
    # Another loader need not speak TLS, and the node is new each time.
    load = replace(load, program=None, is_warm=False)
    with stand.with_tls() as (node, listener):
        ca_file = shlex.quote(str(listener.files.ca))
        options = f"{UNBATCHED} --publish {listener.url} --ca-file {ca_file}"
        sample = load.medians(node, "tls-", options, UNBATCHED_QUEUES, warm_up=True)
    return Figure(sample.rate, sample.cpu_us)


def _celery(stand: Stand, load: Load) -> Figure:
    return Figure(*measure_tasks(stand.deployment(), load))


def _shovel(stand: Stand, load: Load) -> Figure:
    return Figure(*measure_shovel(stand, load))


def _amqp10_row(key: str, title: str, size: int, durable: bool) -> Row:
    def measure(stand: Stand, load: Load) -> Figure:
        return Figure(*measure_amqp10(stand.deployment(), load, size, durable))

    return Row(key, title, "/s", 5, measure, ("4.2.5",))


def _stream_writes(stand: Stand, load: Load) -> Figure:
    return Figure(*measure_writes(stand, load))


def _stream_replay(stand: Stand, load: Load) -> Figure:
    return Figure(*measure_replay(stand, load))


def _start(stand: Stand, load: Load) -> Figure:
    node = stand.deployment()
    return Figure(median(node.restart(keep_data=False) for _ in range(load.repeats)))


def _settled_memory(node: Deployment, load: Load) -> Figure:
    time.sleep(load.seconds)
    return Figure(node.memory_bytes() / MIB)


def _idle_memory(stand: Stand, load: Load) -> Figure:
    return _settled_memory(stand.deployment(), load)


def _backlog_depth(node: Deployment) -> int:
    with suppress(ClientError):
        return depth_of(node.ports[0], _BACKLOG_QUEUE)
    return 0


def _with_backlog(stand: Stand, load: Load) -> Deployment:
    node = stand.deployment()
    if not _backlog_depth(node):
        # So that nothing left over from earlier rows counts as this backlog's memory.
        node.restart(keep_data=False)
        load.fill(node, _BACKLOG, load.scaled(_BACKLOG_MESSAGES), DURABLE)
    return node


def _backlog_memory(stand: Stand, load: Load) -> Figure:
    return _settled_memory(_with_backlog(stand, load), load)


def _restart(stand: Stand, load: Load) -> Figure:
    node = _with_backlog(stand, load)
    queued = _backlog_depth(node)
    seconds = node.restart(keep_data=True)
    opened = time.monotonic()
    wait_for("the backlog", lambda: _backlog_depth(node))
    seconds += time.monotonic() - opened
    recovered = _backlog_depth(node)
    # RabbitMQ's classic queues confirm before they fsync, so only we are held to this.
    if stand.broker == OURS and recovered != queued:
        raise BenchmarkError(f"{recovered} of {queued} confirmed messages came back")
    return Figure(seconds)


def _exclusive(nodes: int) -> Measure:
    def measure(stand: Stand, load: Load) -> Figure:
        port = stand.deployment(nodes).ports[-1]
        _, *rates = (_churn(port, load.seconds / 4) for _ in range(1 + load.repeats))
        return Figure(median(rates))

    return measure


def _churn(port: int, seconds: float) -> float:
    with connect(port) as connection:
        started, count = time.monotonic(), 0
        while (elapsed := time.monotonic() - started) < seconds:
            name = connection.call(declare_exclusive_queue("")).name()
            connection.call(delete_queue(name))
            count += 1
    return count / elapsed


# In the order of running: neighbours share a deployment, and idle memory comes before any load.
ROWS: Final = (
    Row("start", "Start to first connection", "s", 0.2, _start),
    Row("idle-memory", "Idle memory", "MiB", 0.5, _idle_memory),
    _rate_row(
        "unbatched", "64 clients, one message at a time", 3.5, UNBATCHED, queues=UNBATCHED_QUEUES
    ),
    _rate_row("unbatched-durable", "The same, durable", 5, _ONE_CONFIRM, queues=UNBATCHED_QUEUES),
    _rate_row("small", "Small, transient", 15, ""),
    _rate_row("topic", "Topic routing, headers, ack each", 28, "--topic --size 256 --ack 1"),
    _rate_row("durable", "Durable", 8, DURABLE),
    _rate_row("one-confirm", "Durable, one confirm at a time", 2, _ONE_CONFIRM),
    _rate_row("large", "Durable, 64 KiB", 1.2, "--size 65536 --persistent --confirm 100 --ack 10"),
    _amqp10_row("amqp10", "AMQP 1.0, 256 bytes", 256, False),
    _amqp10_row("amqp10-durable", "AMQP 1.0, durable", 1024, True),
    Row("latency", "p99 latency at 5,000/s", "µs", 0.7, _latency),
    Row("exclusive", "Declare and delete an exclusive queue", "/s", 1, _exclusive(1), ("4.2.5",)),
    Row("celery", "Celery tasks, with results", "/s", None, _celery),
    Row("backlog-memory", "Memory with a million 1 KiB messages", "MiB", 0.75, _backlog_memory),
    Row("restart", "Restart after kill -9 with that backlog", "s", 0.1, _restart),
    Row("tls", "64 clients over TLS, one message at a time", "/s", None, _tls),
    Row("shovel", "A shovel to a second broker, durable", "/s", 5, _shovel, ("4.2.5",)),
    _rate_row(
        "three-nodes",
        "Publisher, queue and consumer on three nodes",
        11,
        "--size 256 --ack 100 --declare {1} --consume {2}",
        nodes=3,
    ),
    _rate_row(
        "six-queues",
        "Six queues over three nodes",
        22,
        "--size 256 --ack 100 --publish {all}",
        nodes=3,
        queues=6,
    ),
    Row("mirrored", "Mirrored on three nodes", "/s", 8, _mirrored),
    Row("exclusive-clustered", "Exclusive queues on three nodes", "/s", 2, _exclusive(3)),
    Row("stream-writes", "Stream writes, three copies", "/s", 1, _stream_writes, ("4.2.5",)),
    Row("stream-replay", "Stream replay", "/s", 2, _stream_replay, ("4.2.5",)),
)
