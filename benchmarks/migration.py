"""How fast `warrenmq migrate` moves a backlog out of real RabbitMQ, and back."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from statistics import median
from typing import Final

from benchmarks import rabbitmq
from benchmarks.brokers import Deployment, Stand
from benchmarks.client import BenchmarkError, depth_of
from benchmarks.load import DURABLE, Load
from benchmarks.series import Rule, Series
from warrenmq.client.errors import ClientError
from warrenmq.testing.ports import free_port

_MESSAGES: Final = 50_000
_NAME: Final = "migrated-"
_QUEUE: Final = f"{_NAME}0"
_POLL_SECONDS: Final = 0.05
_PATIENCE_SECONDS: Final = 300


def study(stand: Stand, load: Load) -> Iterator[Series]:
    ours, port, count = stand.fresh_deployment().nodes[0], free_port(), load.scaled(_MESSAGES)
    settings = {"management.tcp.ip": rabbitmq.LOOPBACK, "management.tcp.port": str(port)}
    with rabbitmq.running(settings=settings, plugins=["rabbitmq_management"]) as (theirs,):
        command = [sys.executable, "-m", "warrenmq", "migrate", "--vhost", "/", "--follow"]
        command += ["--from", theirs.url, "--to", ours.url]
        command += ["--from-management", f"http://{rabbitmq.LOOPBACK}:{port}"]
        load.fill(Deployment([theirs]), _NAME, count, DURABLE)
        rounds = [
            (_rate(command, ours.port, count), _rate([*command, "--back"], theirs.port, count))
            for _ in range(load.repeats)
        ]
    points = list(zip(("in", "back"), map(median, zip(*rounds, strict=True)), strict=True))
    title = f"Live migration of a durable backlog, with RabbitMQ {rabbitmq.REFERENCE_VERSION}"
    yield Series(title, "/s", points, Rule(least=2000, is_ratio=False))


def _rate(command: list[str], destination: int, count: int) -> float:
    """From when the command says that it is following, until the last message has arrived."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        try:
            if not any(line.startswith("Following") for line in run.stdout or ()):
                raise BenchmarkError(f"warrenmq migrate exited with {run.wait()}")
            started = time.monotonic()
            while (arrived := _depth(destination)) < count:
                if time.monotonic() > started + _PATIENCE_SECONDS:
                    raise BenchmarkError(f"only {arrived} of {count} messages arrived")
                time.sleep(_POLL_SECONDS)
            seconds = time.monotonic() - started
            run.send_signal(signal.SIGINT)
            run.communicate(timeout=_PATIENCE_SECONDS)
        finally:
            run.kill()
    if (arrived := _depth(destination)) != count:
        raise BenchmarkError(f"{count} messages arrived as {arrived}")
    return count / seconds


def _depth(port: int) -> int:
    with suppress(ClientError):
        return depth_of(port, _QUEUE)
    return 0
