"""A backup of a deep queue that is in use, and its restore."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Final

from benchmarks.client import BenchmarkError, call_all, connect, depth_of
from benchmarks.limits import usage
from benchmarks.limits.traffic import deliveries, message, publish
from benchmarks.limits.trial import Case, Figure, Trial, expect
from benchmarks.load import MIB
from warrenmq.client import requests
from warrenmq.protocols.amqp091.codec.arguments import long_long
from warrenmq.testing.nodes import LocalNode

# A million of these are more than a node or `warrenctl` may grow by.
_PADDING: Final = bytes(248)
_ROUND_MESSAGES: Final = 500
_CTL_MAX_MIB: Final = 100
_POLL_SECONDS: Final = 0.02


def _numbered(start: int, end: int) -> Iterator[bytes]:
    return (message("deep", long_long(number) + _PADDING) for number in range(start, end))


@contextmanager
def _in_use(port: int, count: int) -> Iterator[None]:
    """The queue always holds at least `count` consecutive numbers, which keep moving on."""
    has_begun, is_over = Event(), Event()

    def use() -> None:
        with connect(port) as connection:
            connection.call(requests.limit_prefetch(_ROUND_MESSAGES))
            connection.call(requests.consume("deep", no_ack=False))
            taken = 0
            while not is_over.is_set():
                publish(port, _numbered(count + taken, count + taken + _ROUND_MESSAGES))
                taken += sum(1 for _ in deliveries(connection, _ROUND_MESSAGES))
                connection.send(requests.ack(taken, multiple=True))
                has_begun.set()

    with ThreadPoolExecutor(1) as pool:
        using = pool.submit(use)
        using.add_done_callback(lambda _: has_begun.set())
        try:
            has_begun.wait()
            yield
        finally:
            is_over.set()
        using.result()


def _ctl_peak_mib(node: LocalNode, *arguments: str) -> float:
    command = [node.python, "-m", "warrenmq.cli.ctl", "-s", "-n", node.name, *arguments]
    peak = 0
    with subprocess.Popen(command, env=node.environment) as ctl:
        while ctl.poll() is None:
            # It may have ended since.
            with suppress(StopIteration, OSError):
                peak = usage.peak_memory_of(ctl.pid)
            time.sleep(_POLL_SECONDS)
    if ctl.returncode:
        raise BenchmarkError(f"warrenctl {arguments[0]} ended with {ctl.returncode}")
    return peak / MIB


def _backup(trial: Trial) -> None:
    """In a cluster, `warrenctl` asks a node that does not lead the queue."""
    kind = "quorum" if len(trial.cluster) > 1 else "classic"
    call_all(trial.port, [requests.declare_queue("deep", {"x-queue-type": kind})])
    count, asked = trial.scaled(1_000_000), trial.cluster[-1]
    publish(trial.port, _numbered(0, count))
    with TemporaryDirectory() as folder, trial.watched():
        file = str(Path(folder) / "backup")
        with _in_use(trial.port, count):
            peak = _ctl_peak_mib(asked, "backup", file, "deep")
        call_all(trial.port, [requests.delete_queue("deep")])
        peak = max(peak, _ctl_peak_mib(asked, "restore", file))
    trial.report(Figure("`warrenctl` took", peak, "MiB", _CTL_MAX_MIB))
    if len(trial.cluster) == 1:
        trial.crash_and_restart()
    depth = depth_of(trial.port, "deep")
    expect("whether all were restored", count <= depth <= count + 2 * _ROUND_MESSAGES, True)
    with connect(trial.port) as connection:
        connection.call(requests.consume("deep", no_ack=True))
        numbers = (int.from_bytes(body[:8]) for body in deliveries(connection, depth))
        offsets = {number - position for position, number in enumerate(numbers)}
    expect("the runs of consecutive numbers", len(offsets), 1)


CASES: Final = (
    Case("backup", "Backing up a million in use, and restoring them", _backup),
    Case("mirrored-backup", "The same, as a quorum queue on three nodes", _backup, nodes=3),
)
