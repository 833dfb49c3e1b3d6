"""A Celery application moves in and back under load, by the steps in the guide."""

import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest

from tests.migration.drill import celery_shop
from tests.migration.following import SAFE, following
from tests.migration.migrating import INCOMPLETE, between, migrate
from tests.support.messaging import eventually

TASKS_PER_STEP = 300
PATIENCE_S = 120
SCRIPT = (sys.executable, "-P", celery_shop.__file__)


class Shop:
    def __init__(self, folder, vhost):
        self._folder = folder
        self._vhost = vhost
        self._processes = {}
        for name in ("sent", "ran"):
            (folder / name).touch()

    def url_on(self, node):
        return node.url.removesuffix("%2F") + self._vhost

    def start(self, role, name, node):
        command = [*SCRIPT, role, self.url_on(node)]
        self._processes[name] = subprocess.Popen(
            [*command, self._folder, name], start_new_session=True
        )

    def stop(self, name):
        """A caller first gets the results that it is waiting for."""
        self._processes[name].terminate()
        assert self._processes[name].wait(PATIENCE_S) == 0, name
        del self._processes[name]

    def kill_all(self):
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def lines(self, name):
        return (self._folder / name).read_text().splitlines()

    def await_work(self, caller, worker):
        def done():
            assert all(each.poll() is None for each in self._processes.values())
            ran = self.lines("ran")
            return sum(
                line.startswith(caller) and line.endswith(f" {worker}@drill") for line in ran
            )

        goal = done() + TASKS_PER_STEP
        eventually(lambda: done() >= goal, f"{worker} to run tasks from {caller}", PATIENCE_S)

    def await_pings(self, node, *workers):
        """Remote control is a broadcast, answered to a queue that lives for one call."""
        command = [*SCRIPT, "ping", self.url_on(node), self._folder, str(len(workers))]
        expected = [f"{name}@drill" for name in workers]

        def answer():
            return subprocess.check_output(command, text=True).split() == expected

        eventually(answer, f"pings from {workers}", PATIENCE_S)


@pytest.fixture
def shop(tmp_path, vhost):
    shop = Shop(tmp_path, vhost)
    yield shop
    shop.kill_all()


@pytest.mark.timeout(900)
def test_a_celery_application_moves_in_and_back_and_every_task_runs(source, target, vhost, shop):
    shop.start("worker", "worker1", source)
    shop.start("caller", "caller1", source)
    shop.await_work("caller1", "worker1")

    plan = migrate(*between(source, target), "--vhost", vhost, "--dry-run", status=INCOMPLETE)
    # The worker's own queues for remote control and events, which get stand-ins.
    assert "it is exclusive to a connection" in plan

    # In: the workers first, and then the callers.
    with following(source, target, vhost) as run:
        shop.start("worker", "worker2", target)
        for node in (source, target):
            shop.await_pings(node, "worker1", "worker2")
        shop.stop("worker1")
        shop.await_work("caller1", "worker2")
        shop.start("caller", "caller2", target)
        shop.await_work("caller2", "worker2")
        assert SAFE not in run.output
        shop.stop("caller1")
        run.finish()
    print(run.output)
    shop.await_work("caller2", "worker2")

    # Back, in the other order, and with a command that is killed on the way.
    with following(source, target, vhost, "--back") as run:
        shop.start("caller", "caller3", source)
        shop.await_work("caller3", "worker2")
        shop.stop("caller2")
        shop.await_work("caller3", "worker2")
    with following(source, target, vhost, "--back") as run:
        shop.await_work("caller3", "worker2")
        shop.start("worker", "worker3", source)
        shop.await_pings(source, "worker2", "worker3")
        shop.stop("worker2")
        run.finish()
    print(run.output)
    shop.await_work("caller3", "worker3")
    shop.stop("caller3")

    sent, ran = shop.lines("sent"), Counter(line.split()[0] for line in shop.lines("ran"))
    repeated = [key for key, times in ran.items() if times > 1]
    print(f"{len(sent):,} tasks were sent, {len(ran):,} ran, and {len(repeated)} ran twice.")
    assert ran.keys() == set(sent)
    # Only the kill may repeat any, and only those that were under way.
    assert len(repeated) <= celery_shop.TASKS_AT_ONCE
    assert all(key.startswith("caller3") for key in repeated)
