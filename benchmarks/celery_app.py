"""The Celery application of the benchmark. Run as a script with a broker's URL, it is a worker."""

import sys
from typing import Any, Final

from celery import Celery

QUEUE: Final = "celery-benchmark"


def add(left: int, right: int) -> int:
    return left + right


def make_app(url: str) -> Any:
    """Celery's defaults, but for the settings with which no task is lost, and results by AMQP."""
    app = Celery(QUEUE, broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(
        broker_transport_options={"confirm_publish": True},
        task_acks_late=True,
        task_default_queue=QUEUE,
    )
    app.task(add, name="add", shared=False)
    return app


if __name__ == "__main__":
    options = ["--concurrency=2", "--without-mingle", "--loglevel=warning"]
    make_app(sys.argv[1]).worker_main(["--quiet", "worker", *options])
