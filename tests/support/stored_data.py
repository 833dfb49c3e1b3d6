"""What the data folders in `tests/fixtures` hold."""

import json

import pika

from tests.support.messaging import await_message, drain, get, publish
from tests.support.metadata import channel_on


def folder_format(node):
    return json.loads((node.data_dir / "node.json").read_bytes())["format"]


def assert_delayed_message_comes(node):
    """It is transient, so it does not outlast another restart."""
    with channel_on(node, "shop") as channel:
        assert await_message(channel, "reminders").body == b"still waiting"


def assert_lone_folder_is_whole(node):
    assert "damaged" not in node.log()
    url = f"amqp://ann:carrot@127.0.0.1:{node.port}/shop"
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        urgent = get(channel, "orders")
        assert (urgent.body, urgent.method.routing_key) == (b"in the log", "order.new")
        assert (urgent.properties.priority, urgent.headers) == (2, {"n": 7})
        assert drain(channel, "orders") == [b"in a segment"]
        dead = get(channel, "dead")
        assert (dead.body, dead.headers["x-first-death-reason"]) == (b"rejected", "rejected")
        returned = get(channel, "ledger")
        assert (returned.body, returned.headers) == (b"returned once", {"x-delivery-count": 1})
        assert sorted(drain(channel, "spread")) == [key.encode() for key in "abcdef"]

        publish(channel, "order.later", b"bound", exchange="events")
        channel.basic_reject(await_message(channel, "orders", auto_ack=False).tag, requeue=False)
        assert await_message(channel, "dead").body == b"bound"
