"""How fast a broker's shovel moves a durable backlog to a second broker of its kind."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Final

from benchmarks.brokers import Deployment, Stand
from benchmarks.client import BenchmarkError, call_all, connect, depth_of, wait_for
from benchmarks.load import DURABLE, Load
from warrenmq.client.requests import declare_queue, delete_queue

_MESSAGES: Final = 200_000
_NAME: Final = "shovel-"
_QUEUE: Final = f"{_NAME}0"


def measure_shovel(stand: Stand, load: Load) -> tuple[float, float]:
    """Messages a second, and both brokers' CPU time for each in µs."""
    with stand.pair(["rabbitmq_shovel"]) as (near, far):
        _move(near, far, load, load.scaled(_MESSAGES // 10))
        runs = [_move(near, far, load, load.scaled(_MESSAGES)) for _ in range(load.repeats)]
    return median(rate for rate, _ in runs), median(cpu_us for _, cpu_us in runs)


def _move(near: Deployment, far: Deployment, load: Load, count: int) -> tuple[float, float]:
    """With the defaults, which are on-confirm and a prefetch of 1000."""
    load.fill(near, _NAME, count, DURABLE)
    call_all(far.ports[0], [declare_queue(_QUEUE)])
    ends = {"src-uri": "amqp://", "dest-uri": far.nodes[0].url}
    definition = json.dumps(ends | {"src-queue": _QUEUE, "dest-queue": _QUEUE})
    cpu_before = near.cpu_seconds() + far.cpu_seconds()
    with connect(far.ports[0]) as connection, ThreadPoolExecutor(1) as pool:
        setting = pool.submit(near.nodes[0].ctl, "set_parameter", "shovel", "bench", definition)
        # The clock starts at the last look that finds nothing, so ctl's own start is left out.
        started = time.monotonic()

        def has_all() -> bool:
            nonlocal started
            looked, arrived = time.monotonic(), connection.depth_of(_QUEUE)
            if setting.done():
                setting.result()
            if arrived == 0:
                started = looked
            return arrived >= count

        wait_for("the shovel", has_all)
        seconds = time.monotonic() - started
    cpu_seconds = near.cpu_seconds() + far.cpu_seconds() - cpu_before
    near.nodes[0].ctl("clear_parameter", "shovel", "bench")
    if (arrived := depth_of(far.ports[0], _QUEUE)) != count:
        raise BenchmarkError(f"{arrived} messages arrived, of {count}")
    for each in (near, far):
        call_all(each.ports[0], [delete_queue(_QUEUE)])
    return count / seconds, cpu_seconds * 1e6 / count
