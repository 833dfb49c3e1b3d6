"""WarrenMQ's own rows: cost against the size of the work, and what each feature costs."""

import resource
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from statistics import median
from typing import Final

from benchmarks import cores, delays, migration, partitions, socket_floor, streams
from benchmarks.brokers import Deployment, Stand, our_cluster
from benchmarks.client import call_all, connect
from benchmarks.load import DURABLE, MIB, Load
from benchmarks.probes import probing
from benchmarks.series import Rule, Series, Study
from warrenmq.client.requests import bind, declare_exchange, declare_queue

# Runs differ by about a fifth, so that much counts as "the same".
_SAME: Final = 0.8
_PLAIN: Final = "--size 256 --ack 100"
# What clients ask for by default.
_HEARTBEAT_SECONDS: Final = 60


def _deep_queue(stand: Stand, load: Load) -> Iterator[Series]:
    def fill_and_drain(count: int) -> tuple[float, float]:
        node = stand.fresh_deployment()
        load.fill(node, "deep-", count)
        time.sleep(load.seconds)
        mebibytes = node.memory_bytes() / MIB
        return mebibytes, load.run(node, f"--mode drain --name deep- --count {count}").rate

    few, many = load.scaled(1_000_000), load.scaled(10_000_000)
    # The short drain is over in under a second, so one alone says little of the host's speed.
    first, deep, *others = map(fill_and_drain, [few, many, *[few] * (load.repeats - 1)])
    shallow = map(median, zip(first, *others, strict=True))
    memory, rates = (
        [(f"{few:,}", low), (f"{many:,}", high)] for low, high in zip(shallow, deep, strict=True)
    )
    yield Series("Memory, by small messages queued", "MiB", memory, Rule(most=1 / _SAME))
    yield Series("Drain rate, by small messages queued", "/s", rates, Rule(least=0.9))


def _many_queues(title: str, options: str) -> Study:
    def study(stand: Stand, load: Load) -> Iterator[Series]:
        node = stand.fresh_deployment()
        # A run ends when the backlog is drained, which for 100 queues would else take most of it.
        bounded = f"{DURABLE} --backlog 2000 {options}"
        counts = (1, load.scaled(10), load.scaled(100))
        rates = [(str(n), load.medians(node, "many-", bounded, queues=n).rate) for n in counts]
        yield Series(title, "/s", rates, Rule(least=0.5))

    return study


def _idle(
    what: str, node: Deployment, load: Load, add: Callable[[range], None]
) -> Iterator[Series]:
    time.sleep(load.seconds)
    empty, made = node.memory_bytes(), 0
    memory, cpu = [], []
    for count in map(load.scaled, (1_000, 10_000)):
        add(range(made, count))
        made = count
        time.sleep(load.seconds)
        before, window = node.cpu_seconds(), load.seconds * load.repeats
        time.sleep(window)
        cpu.append((f"{count:,}", 100 * (node.cpu_seconds() - before) / window))
        memory.append((f"{count:,}", (node.memory_bytes() - empty) / count / 1024))
    yield Series(f"Memory for each, by idle {what}", "KiB", memory, Rule(most=30, is_ratio=False))
    yield Series(f"Share of a core, by idle {what}", "%", cpu, Rule(most=2, is_ratio=False))


def _idle_queues(stand: Stand, load: Load) -> Iterator[Series]:
    node = stand.fresh_deployment()

    def add(numbers: range) -> None:
        call_all(node.ports[0], [declare_queue(f"idle-{number}") for number in numbers])

    yield from _idle("queues", node, load, add)


def _idle_connections(stand: Stand, load: Load) -> Iterator[Series]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 16_384 if most == resource.RLIM_INFINITY else most
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
    node = stand.fresh_deployment()
    with ExitStack() as connections:

        def add(numbers: range) -> None:
            for _ in numbers:
                connections.callback(connect(node.ports[0], _HEARTBEAT_SECONDS).abort)

        yield from _idle("connections", node, load, add)


def _pattern(number: int) -> str:
    """Matches none of the load's keys, though two in three follow them for part of the way."""
    return (
        f"routed-0.shop{number:08x}.shipped.*",
        f"routed-0.*.event{number}.#",
        f"tenant{number}.#",
    )[number % 3]


def _bindings(stand: Stand, load: Load) -> Iterator[Series]:
    node, exchange = stand.fresh_deployment(), "routed-.topic"
    port = node.ports[0]
    call_all(port, [declare_exchange(exchange, "topic"), declare_queue("others")])
    # The load binds its own queue.
    rates, made = [], 1
    for count in sorted((10, load.scaled(10_000), load.scaled(100_000))):
        call_all(port, [bind("others", exchange, _pattern(n)) for n in range(made, count)])
        made = count
        rates.append(
            (f"{count:,}", load.medians(node, "routed-", f"{_PLAIN} --topic --keys 0").rate)
        )
    yield Series("Keys that never repeat, by topic bindings", "/s", rates, Rule(least=1 / 3))


def _large_bodies(stand: Stand, load: Load) -> Iterator[Series]:
    node = stand.fresh_deployment()
    call_all(node.ports[0], [declare_queue("bystander")])
    times, pauses = [], []
    for mebibytes in (1, 10, 100):
        size = max(16, load.scaled(mebibytes * MIB))
        options = f"--name large- --size {size} --count {200 // mebibytes} --ack 1 --backlog 1"
        with probing(node.ports[0], "bystander") as probe:
            rate = median(load.run(node, options).rate for _ in range(load.repeats))
        label = f"{size / MIB:.3g} MiB"
        times.append((label, 1000 * MIB / (rate * size)))
        pauses.append((label, 1000 * probe.longest_gap))
    yield Series("Time for each MiB, by size of body", "ms", times, Rule(most=2))
    rule = Rule(most=1000, is_ratio=False)
    yield Series("Another client's longest wait, by size of body", "ms", pauses, rule)


def _features(stand: Stand, load: Load) -> Iterator[Series]:
    node = stand.fresh_deployment()
    features = {
        "TTL of a minute": "--argument x-message-ttl=60000",
        "Five priorities, mixed": "--priorities 5",
        "Every message expires and is dead-lettered": "--dead-letter",
        "Length limit, not reached": "--argument x-max-length=1000000",
        "Length limit, dropping the head": "--mode fill --argument x-max-length=1000 "
        "--confirm 20000",
    }
    for title, options in features.items():
        plain, rate = load.in_turns([(node, _PLAIN), (node, f"{_PLAIN} {options}")], "feature-")
        points = [("plain", plain.rate), ("with it", rate.rate)]
        yield Series(title, "/s", points, Rule(least=1 / 3))


def _more_nodes(stand: Stand, load: Load) -> Iterator[Series]:
    options = f"{_PLAIN} --publish {{all}}"
    # Three first, as the rows before may have left three running.
    cpu = {n: load.medians(stand.deployment(n), "spread-", options, n).cpu_us for n in (3, 5, 1)}
    points = [(str(nodes), cpu[nodes]) for nodes in sorted(cpu)]
    yield Series("CPU per message, by nodes", "µs", points, Rule(most=1 / _SAME))
    # More processes than cores cost something by themselves, which lone nodes show.
    cluster = stand.deployment(5)
    with ExitStack() as stack:
        lone = Deployment([stack.enter_context(our_cluster(1))[0] for _ in range(5)])
        apart, joined = load.in_turns([(lone, options), (cluster, options)], "spread-", queues=5)
    points = [("lone", apart.cpu_us), ("clustered", joined.cpu_us)]
    yield Series("CPU per message, on five nodes", "µs", points, Rule(most=1 / _SAME))


STUDIES: Final[dict[str, Study]] = {
    "more-nodes": _more_nodes,
    "socket-floor": socket_floor.study,
    "cores": cores.study,
    "partitions": partitions.study,
    "delays": delays.study,
    "migration": migration.study,
    "deep-queue": _deep_queue,
    "busy-queues": _many_queues("Total rate, by busy durable queues", ""),
    "fanout": _many_queues("Deliveries from a durable fanout, by queues", "--fanout"),
    "idle-queues": _idle_queues,
    "idle-connections": _idle_connections,
    "bindings": _bindings,
    "large-bodies": _large_bodies,
    "features": _features,
    "long-stream": streams.long_stream,
}
# The others need options that only `warrenmq perf` has, or are compared with those that do.
STUDIES_FOR_ANY_LOADER: Final = ("socket-floor",)
