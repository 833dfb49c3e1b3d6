"""The application that the drill moves. As a script: worker|caller|ping, URL, a folder, a name."""

import signal
import sys
import threading
from itertools import count
from pathlib import Path

from celery import Celery
from kombu import Exchange, Queue

TASKS_AT_ONCE = 100


def record(task, folder, key, retries):
    """Some tasks publish themselves again, to the address that they came with."""
    if task.request.retries < retries:
        raise task.retry(countdown=0.2)
    with Path(folder, "ran").open("a") as ran:
        ran.write(f"{key} {task.request.hostname}\n")
    return key


def make_app(url):
    """Celery's defaults, but for the settings with which no task is lost, and results by AMQP."""
    app = Celery("shop", broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(
        broker_transport_options={"confirm_publish": True},
        task_acks_late=True,
        task_queues=[Queue("celery"), Queue("mail", Exchange("jobs", "topic"), "mail.#")],
    )
    app.task(record, name="record", bind=True, shared=False)
    return app


def call(app, folder, name):
    """Sends tasks and checks each result, until SIGTERM."""
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    numbers = count()
    while not stop.is_set():
        pending = {}
        for _, number in zip(range(TASKS_AT_ONCE), numbers, strict=False):
            key = f"{name}-{number}"
            route = {"queue": "mail", "routing_key": "mail.welcome"} if number % 2 else {}
            retries = int(number % 50 in (0, 1))
            pending[key] = app.tasks["record"].apply_async((folder, key, retries), **route)
        with Path(folder, "sent").open("a") as sent:
            sent.write("".join(f"{key}\n" for key in pending))
        for key, result in pending.items():
            assert result.get(timeout=90) == key


if __name__ == "__main__":
    role, url, folder, name = sys.argv[1:]
    if role == "caller":
        call(make_app(url), folder, name)
    elif role == "ping":
        replies = make_app(url).control.ping(timeout=10, limit=int(name))
        print(*sorted(worker for reply in replies for worker in reply))
    else:
        options = [f"--hostname={name}@drill", "--concurrency=2", "--loglevel=warning"]
        make_app(url).worker_main(["--quiet", "worker", *options])
