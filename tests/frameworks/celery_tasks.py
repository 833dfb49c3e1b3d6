"""A small Celery application. Run as a script, it is a worker: URL, queue, and queue type."""

import sys
import time

from celery import Celery
from kombu import Exchange, Queue


def add(left, right):
    return left + right


def succeed_on_retry(task, retries):
    if task.request.retries < retries:
        raise task.retry(countdown=1)
    return task.request.retries


def fail(reason):
    raise ValueError(reason)


def clock():
    return time.time()


def square_slowly(number):
    time.sleep(0.02)
    return number * number


def make_app(url, queue, queue_type):
    app = Celery(queue, broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(
        broker_transport_options={"confirm_publish": True},
        control_exchange=queue,
        task_acks_late=True,
        task_default_queue=queue,
        worker_prefetch_multiplier=1,
    )
    if queue_type == "quorum":
        # Countdowns then pass through the broker's TTL queues, which needs a topic exchange.
        exchange, arguments = Exchange(queue, "topic"), {"x-queue-type": "quorum"}
        app.conf.task_queues = [Queue(queue, exchange, queue, queue_arguments=arguments)]
        app.conf.task_default_exchange_type = "topic"
    else:
        app.conf.task_queue_max_priority = 9
    for function in (add, fail, clock, square_slowly):
        app.task(function, name=function.__name__, shared=False)
    app.task(succeed_on_retry, name="succeed_on_retry", bind=True, shared=False)
    return app


if __name__ == "__main__":
    options = ["--concurrency=1", "--without-mingle", "--loglevel=warning"]
    make_app(*sys.argv[1:]).worker_main(["worker", f"--hostname={sys.argv[2]}@test", *options])
