"""What further cores take off the busiest process, when each client sends a message and waits."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Final

import psutil

from benchmarks.brokers import Deployment, Stand
from benchmarks.load import ENDLESS_COUNT, UNBATCHED, UNBATCHED_QUEUES, Load
from benchmarks.series import Rule, Series
from warrenmq.testing.nodes import LocalCluster, LocalNode

# For each number of cores, the most that the busiest may spend, as a share of one core alone.
_SHARES_MAX: Final = {2: 0.7, 4: 0.45}


def study(stand: Stand, load: Load) -> Iterator[Series]:
    """The machines take turns, so that a host whose speed drifts favours none."""
    stand.close()
    with ExitStack() as stack:
        machines = {cores: stack.enter_context(_machine(cores)) for cores in (1, *_SHARES_MAX)}
        for node in machines.values():
            _busiest_cpu_us(node, load)
        rounds = [
            {cores: _busiest_cpu_us(node, load) for cores, node in machines.items()}
            for _ in range(load.repeats)
        ]
    costs = {cores: median(each[cores] for each in rounds) for cores in machines}
    for cores, share in _SHARES_MAX.items():
        points = [("1 core", costs[1]), (f"{cores} cores", costs[cores])]
        title = f"Busiest process's CPU per unbatched message, {cores} cores"
        yield Series(title, "µs", points, Rule(most=share))


@contextmanager
def _machine(cores: int) -> Iterator[LocalNode]:
    with (
        tempfile.TemporaryDirectory(prefix="warrenmq-") as folder,
        LocalCluster(Path(folder), 0) as cluster,
    ):
        yield cluster.add_node(cores=cores)


def _busiest_cpu_us(node: LocalNode, load: Load) -> float:
    processes = [psutil.Process(pid) for pid in node.core_pids().values() or [node.pid]]
    queues = load.scaled(UNBATCHED_QUEUES)
    options = f"--name cores --queues {queues} --count {ENDLESS_COUNT} {UNBATCHED}"
    before = list(map(_cpu_seconds, processes))
    # Twice as long as other studies, since connecting and declaring count too.
    sample = load.run(Deployment([node]), options, 2 * load.seconds)
    spent = [_cpu_seconds(each) - start for each, start in zip(processes, before, strict=True)]
    return sample.cpu_us * max(spent) / sum(spent)


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)
