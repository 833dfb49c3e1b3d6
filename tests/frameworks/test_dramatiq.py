import queue
import time

import dramatiq
import pytest
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.middleware import Retries

from tests.support.messaging import PATIENCE_S, await_message, unique


class Application:
    def __init__(self, url):
        self.broker = RabbitmqBroker(
            url=url, confirm_delivery=True, max_priority=9, middleware=[Retries()]
        )
        self.queue = unique("dramatiq")
        self.worker = dramatiq.Worker(self.broker, worker_threads=1, worker_timeout=50)
        self.done = queue.SimpleQueue()

    def actor(self, function, **options):
        return dramatiq.actor(
            function, actor_name="job", broker=self.broker, queue_name=self.queue, **options
        )

    def results(self, count):
        return [self.done.get(timeout=PATIENCE_S) for _ in range(count)]


@pytest.fixture
def app(broker):
    app = Application(broker.vhost_url)
    yield app
    app.worker.stop()
    app.broker.close()


def test_queued_work_is_counted_and_then_done(app):
    double = app.actor(lambda number: app.done.put(2 * number))
    for number in range(50):
        double.send(number)
    assert app.broker.get_queue_message_counts(app.queue) == (50, 0, 0)
    app.worker.start()
    assert sorted(app.results(50)) == list(range(0, 100, 2))


def test_a_short_delay_overtakes_a_long_one(app):
    report = app.actor(lambda label: app.done.put((label, time.time())))
    app.worker.start()
    sent = time.time()
    report.send_with_options(args=["long"], delay=1000)
    report.send_with_options(args=["short"], delay=100)
    (first, _), (second, second_at) = app.results(2)
    assert (first, second) == ("short", "long")
    assert second_at >= sent + 0.99


def test_a_failing_job_is_retried_and_then_dead_lettered(broker, app):
    def fail():
        app.done.put("tried")
        raise RuntimeError("on purpose")

    message = app.actor(fail, max_retries=2, min_backoff=10, max_backoff=20).send()
    app.worker.start()
    assert app.results(3) == ["tried"] * 3
    with broker.connect() as connection:
        dead = await_message(connection.channel(), f"{app.queue}.XQ")
    assert dramatiq.Message.decode(dead.body).message_id == message.message_id


def test_work_resumes_after_the_queue_is_deleted(broker, app):
    echo = app.actor(app.done.put)
    app.worker.start()
    echo.send("before")
    assert app.results(1) == ["before"]
    with broker.connect() as connection:
        connection.channel().queue_delete(app.queue)
    echo.send("after")
    assert app.results(1) == ["after"]
