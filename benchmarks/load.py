"""Runs a load generator against a deployment, and takes medians."""

import json
import math
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Final

from benchmarks.brokers import Deployment
from benchmarks.client import BenchmarkError, call_all
from warrenmq.client.requests import delete_queue

DURABLE: Final = "--size 1024 --persistent --confirm 1000 --ack 100"
UNBATCHED: Final = "--size 256 --confirm 1 --ack 1"
UNBATCHED_QUEUES: Final = 64
MIB: Final = 1024 * 1024
# For a run that ends by the clock alone, and one that ends by its count alone.
ENDLESS_COUNT: Final = 10**9
_ENDLESS_SECONDS: Final = 300
_WARM_UP_SECONDS: Final = 1.0
_GRACE_SECONDS: Final = 120


@dataclass(frozen=True)
class Sample:
    rate: float
    p99_us: float
    # The broker's CPU time for each message.
    cpu_us: float


def _median_of(samples: Sequence[Sample]) -> Sample:
    return Sample(
        median(sample.rate for sample in samples),
        median(sample.p99_us for sample in samples),
        median(sample.cpu_us for sample in samples),
    )


@dataclass(frozen=True)
class Load:
    seconds: float = 2.0
    repeats: int = 3
    scale: float = 1.0
    # A stand-in for `warrenmq perf`, with its basic options and JSON, that keeps its queues.
    program: str | None = None
    # Whether the deployment has just had this same load.
    is_warm: bool = False

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def shortened(self) -> "Load":
        return replace(self, seconds=self.seconds / 2)

    def medians(
        self, on: Deployment, name: str, options: str, queues: int = 1, warm_up: bool = False
    ) -> Sample:
        """Of timed runs on queues whose names start with `name`, which are deleted afterwards."""
        options = f"--name {name} --queues {queues} --count {ENDLESS_COUNT} {options}"
        if warm_up and not self.is_warm:
            self.run(on, options, min(self.seconds, _WARM_UP_SECONDS))
        samples = [self.run(on, options, self.seconds) for _ in range(self.repeats)]
        call_all(on.ports[0], [delete_queue(f"{name}{index}") for index in range(queues)])
        return _median_of(samples)

    def in_turns(
        self, rivals: list[tuple[Deployment, str]], name: str, queues: int = 1
    ) -> list[Sample]:
        """Medians of runs that alternate, so that a machine whose speed drifts favours none."""
        once = replace(self, repeats=1)
        rounds = [
            [once.medians(on, name, options, queues) for on, options in rivals]
            for _ in range(self.repeats)
        ]
        return [_median_of(samples) for samples in zip(*rounds, strict=True)]

    def fill(self, on: Deployment, name: str, count: int, options: str = "") -> Sample:
        """Leaves `count` messages in the queue `name` + "0"."""
        return self.run(on, f"--mode fill --name {name} --count {count} {options}")

    def run(self, on: Deployment, options: str, seconds: float = _ENDLESS_SECONDS) -> Sample:
        """In `options`, {0}, {1} and so on stand for the nodes' ports, and {all} for all."""
        options = options.format(*on.ports, all=",".join(map(str, on.ports)))
        if self.program is None:
            command = [sys.executable, "-m", "warrenmq", "perf", "--json", "--keep"]
        else:
            command, seconds = [self.program], math.ceil(seconds)
        command += ["--publish", str(on.ports[0]), "--seconds", f"{seconds:g}"]
        command += shlex.split(options)
        cpu_before = on.cpu_seconds()
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=seconds + _GRACE_SECONDS
        )
        if done.returncode != 0:
            last_line = done.stderr.strip().rpartition("\n")[2].removeprefix("Error: ")
            raise BenchmarkError(last_line or f"the load generator exited with {done.returncode}")
        cpu_seconds = on.cpu_seconds() - cpu_before
        result = json.loads(done.stdout)
        return Sample(result["rate"], result["p99_us"] or 0, cpu_seconds * 1e6 / result["messages"])
