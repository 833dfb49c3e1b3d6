"""A real Celery workload: a worker, and a caller that checks the result of every task."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import median
from typing import Any, Final

from benchmarks import celery_app
from benchmarks.brokers import Deployment
from benchmarks.client import PATIENCE_SECONDS, BenchmarkError, call_all, wait_for
from benchmarks.load import Load
from warrenmq.client.requests import delete_queue

_TASKS_PER_ROUND: Final = 200


def measure_tasks(node: Deployment, load: Load) -> tuple[float, float]:
    """Tasks a second, and the broker's CPU for each, in µs."""
    url, count = node.nodes[0].url, load.scaled(_TASKS_PER_ROUND)
    rates, costs = [], []
    with celery_app.make_app(url) as app, _worker(app, url):
        _run_round(app, count)
        for _ in range(load.repeats):
            started, cpu_before, tasks = time.monotonic(), node.cpu_seconds(), 0
            while (elapsed := time.monotonic() - started) < load.seconds:
                _run_round(app, count)
                tasks += count
            rates.append(tasks / elapsed)
            costs.append((node.cpu_seconds() - cpu_before) * 1e6 / tasks)
    call_all(node.ports[0], [delete_queue(celery_app.QUEUE)])
    return median(rates), median(costs)


def _run_round(app: Any, count: int) -> None:
    pending = [app.tasks["add"].delay(number, 1) for number in range(count)]
    for number, task in enumerate(pending):
        if (result := task.get(timeout=PATIENCE_SECONDS)) != number + 1:
            raise BenchmarkError(f"the task {number} + 1 came back as {result!r}")


@contextmanager
def _worker(app: Any, url: str) -> Iterator[None]:
    # With -P, this folder's modules do not hide any that Celery imports.
    command = [sys.executable, "-P", celery_app.__file__, url]
    with subprocess.Popen(command, stdout=sys.__stderr__, start_new_session=True) as worker:

        def answers() -> object:
            if worker.poll() is not None:
                raise BenchmarkError(f"the Celery worker exited with {worker.returncode}")
            return app.control.ping(timeout=0.2, limit=1)

        try:
            wait_for("the Celery worker", answers)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
