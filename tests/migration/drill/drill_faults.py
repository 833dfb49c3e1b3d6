"""A live migration outlasts the failure of a node on either side."""

import threading
from contextlib import suppress
from itertools import count

import pytest
from pika.exceptions import AMQPError

from tests.migration.following import following
from tests.support.messaging import Consumer, bodies, eventually, publish
from tests.support.metadata import channel_on

PATIENCE_S = 120


def keep_publishing(source, vhost, confirmed, stop):
    numbers = count()
    while not stop.wait(0.1):
        with suppress(AMQPError, OSError), channel_on(source, vhost) as channel:
            channel.confirm_delivery()
            while not stop.wait(0.005):
                body = b"%d" % next(numbers)
                publish(channel, "orders", body, delivery_mode=2)
                confirmed.add(body)


@pytest.mark.timeout(600)
def test_nothing_confirmed_is_lost(source, vhost, warrenmq_cluster):
    first, second, third = warrenmq_cluster
    with channel_on(source, vhost) as old:
        old.queue_declare("orders", durable=True, arguments={"x-queue-type": "quorum"})
    confirmed, stop = set(), threading.Event()
    publisher = threading.Thread(target=keep_publishing, args=(source, vhost, confirmed, stop))
    fallback = ("--to", second.url, "--to-management", second.management_url)
    with following(source, first, vhost, *fallback) as run, channel_on(third, vhost) as new:
        consumer = Consumer(new, "orders", auto_ack=True)

        def await_flow():
            goal = max(len(confirmed), consumer.poll()) + 100
            eventually(lambda: consumer.poll() >= goal, "messages to flow", PATIENCE_S)

        publisher.start()
        try:
            await_flow()
            first.kill()
            await_flow()
            source.server.kill()
            source.server.start()
            await_flow()
        finally:
            stop.set()
            publisher.join()
        run.finish()
        eventually(
            lambda: consumer.poll() and confirmed <= set(bodies(consumer.arrived)), "every message"
        )
