import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.frameworks import celery_tasks
from tests.support.brokers import replicas
from tests.support.messaging import PATIENCE_S, await_depth, eventually, unique

WORKER_START_S = 60


@contextmanager
def running_worker(url, queue, queue_type="classic"):
    """Start a worker process, and give the application that sends it tasks."""
    command = [sys.executable, celery_tasks.__file__, url, queue, queue_type]
    worker = subprocess.Popen(command, start_new_session=True)
    try:
        with celery_tasks.make_app(url, queue, queue_type) as app:
            eventually(lambda: app.control.ping(timeout=0.3, limit=1), "a worker", WORKER_START_S)
            yield app
    finally:
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()


def send(app, name, *arguments, **options):
    return app.tasks[name].apply_async(arguments, **options)


def result_of(pending):
    return pending.get(timeout=PATIENCE_S)


@pytest.fixture(scope="module")
def app(broker):
    with running_worker(broker.vhost_url, unique("celery")) as app:
        yield app


def test_results_and_failures(app):
    pending = [send(app, "add", number, 1) for number in range(20)]
    assert list(map(result_of, pending)) == list(range(1, 21))
    with pytest.raises(ValueError, match="on purpose"):
        result_of(send(app, "fail", "on purpose"))


def test_retries(app):
    assert result_of(send(app, "succeed_on_retry", 2)) == 2


def test_countdowns_beyond_the_prefetch_do_not_hold_up_other_tasks(app):
    for _ in range(5):
        send(app, "clock", countdown=600)
    sent = time.time()
    soon = send(app, "clock", countdown=0.5)
    assert result_of(send(app, "add", 1, 2)) == 3
    assert result_of(soon) >= sent + 0.5


def test_priorities(broker, app):
    queue, priorities = unique("ranked"), [1, 8, 0, 5, 3]
    pending = {level: send(app, "clock", queue=queue, priority=level) for level in priorities}
    with broker.connect() as connection:
        await_depth(connection.channel(), queue, len(priorities))
    app.control.add_consumer(queue)
    ran_at = {level: result_of(result) for level, result in pending.items()}
    assert sorted(ran_at, key=ran_at.get) == [8, 5, 3, 1, 0]


def test_inspect(app):
    worker = f"{app.main}@test"
    inspect = app.control.inspect([worker], timeout=PATIENCE_S)
    assert "add" in inspect.registered()[worker]
    assert app.main in [queue["name"] for queue in inspect.active_queues()[worker]]
    assert inspect.stats()[worker]["pool"]["max-concurrency"] == 1


def test_a_killed_worker_restarts_under_its_name(broker):
    queue = unique("celery")
    for number in range(2):
        with running_worker(broker.vhost_url, queue) as app:
            assert result_of(send(app, "add", number, 1)) == number + 1


def test_quorum_mode_delays_tasks_in_the_broker(broker):
    with running_worker(broker.vhost_url, unique("celery"), "quorum") as app:
        assert result_of(send(app, "add", 1, 2)) == 3
        sent = time.time()
        later, sooner = (send(app, "clock", countdown=seconds) for seconds in (3, 1))
        with broker.connect() as connection:
            await_depth(connection.channel(), "celery_delayed_1", 1)
        assert sent + 1 <= result_of(sooner) < result_of(later)
        assert result_of(later) >= sent + 3


def test_a_worker_finishes_its_tasks_across_a_failover(warrenmq_cluster):
    doomed, front, _ = warrenmq_cluster
    queue = unique("celery")
    doomed.ctl("set_policy", "mirrored", ".*", '{"ha-mode": "all"}')
    with celery_tasks.make_app(doomed.url, queue, "classic") as app, app.connection() as link:
        app.amqp.queues[queue](link.default_channel).declare()
    assert replicas(front, "/")[queue][0] == doomed.name

    with running_worker(front.url, queue) as app:
        pending = [send(app, "square_slowly", number) for number in range(100)]
        result_of(pending[5])
        doomed.kill()
        assert not pending[-1].ready()
        pending += [send(app, "square_slowly", number) for number in range(100, 110)]
        assert list(map(result_of, pending)) == [number * number for number in range(110)]
