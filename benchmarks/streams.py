"""Streams over their own protocol: writes, replay, and what a very long one costs its node."""

import sys
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Final

from benchmarks.brokers import Deployment, Stand
from benchmarks.client import BenchmarkError, wait_for
from benchmarks.load import ENDLESS_COUNT, MIB, Load
from benchmarks.series import Rule, Series
from benchmarks.stream_client import StreamLoader

_MESSAGE_BYTES: Final = 256
_REPLAYED_MESSAGES: Final = 4_000_000
_LONG_STREAM_BYTES: Final = 10 * 1000**3
_LONG_MESSAGE_BYTES: Final = 1000
_ENDLESS_SECONDS: Final = 3600.0
_WARM_UP_SECONDS: Final = 1.0
# Beyond this share of a core, a figure might be the load generator's and not the broker's.
_LOADER_BUSY_MAX: Final = 0.9


def _medians(on: Deployment, load: Load, run: Callable[[], int]) -> tuple[float, float]:
    """Messages a second, and the broker's microseconds for each. `run` says how many it moved."""
    rates, costs, shares = [], [], []
    for _ in range(load.repeats):
        started, broker_cpu, own_cpu = time.monotonic(), on.cpu_seconds(), time.process_time()
        count = run()
        seconds, own_cpu = time.monotonic() - started, time.process_time() - own_cpu
        rates.append(count / seconds)
        costs.append((on.cpu_seconds() - broker_cpu) * 1e6 / count)
        shares.append(own_cpu / seconds)
    if median(shares) > _LOADER_BUSY_MAX:
        print(f"(the load generator was {median(shares):.0%} busy) ", end="", file=sys.stderr)
    return median(rates), median(costs)


def measure_writes(stand: Stand, load: Load) -> tuple[float, float]:
    with stand.with_streams(3) as (cluster, port), StreamLoader(port) as loader:
        loader.create("writes")
        wait_for("three copies", lambda: loader.copies_of("writes") == 3, every=0.1)
        loader.publish("writes", _MESSAGE_BYTES, ENDLESS_COUNT, min(load.seconds, _WARM_UP_SECONDS))
        return _medians(
            cluster,
            load,
            lambda: loader.publish("writes", _MESSAGE_BYTES, ENDLESS_COUNT, load.seconds),
        )


def measure_replay(stand: Stand, load: Load) -> tuple[float, float]:
    with stand.with_streams(1) as (node, port), StreamLoader(port) as loader:
        loader.create("replay")
        wanted = load.scaled(_REPLAYED_MESSAGES)
        count = loader.publish("replay", _MESSAGE_BYTES, wanted, _ENDLESS_SECONDS)
        loader.replay("replay", count)
        return _medians(node, load, lambda: loader.replay("replay", count))


def long_stream(stand: Stand, load: Load) -> Iterator[Series]:
    """`--scale` sets its size."""
    size = load.scaled(_LONG_STREAM_BYTES)
    label = f"{size / 1000**3:g} GB"
    with stand.with_streams(1) as (node, port):
        with StreamLoader(port) as loader:
            loader.create("long")
        empty_restart, empty_memory = _restart(node, port, 0), node.memory_bytes() / MIB
        with StreamLoader(port) as loader:
            wanted = size // _LONG_MESSAGE_BYTES
            count = loader.publish("long", _LONG_MESSAGE_BYTES, wanted, _ENDLESS_SECONDS)
            loader.replay("long", count)
        memory = node.memory_bytes() / MIB
        restart = _restart(node, port, count)
    memories = [("empty", empty_memory), (label, memory)]
    yield Series("Memory, with a stream written and read", "MiB", memories, _at_most(150))
    restarts = [("empty", empty_restart), (label, restart)]
    yield Series("Restart after kill -9, with a stream", "s", restarts, _at_most(1))


def _at_most(bound: float) -> Rule:
    return Rule(most=bound, is_ratio=False)


def _restart(node: Deployment, port: int, count: int) -> float:
    """Until the stream answers, with all that it had."""
    seconds = node.restart(keep_data=True)
    opened = time.monotonic()
    with StreamLoader(port) as loader:
        recovered = loader.length_of("long")
    if recovered != count:
        raise BenchmarkError(f"{recovered} of {count} confirmed messages came back")
    return seconds + time.monotonic() - opened
