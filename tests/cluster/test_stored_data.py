"""Every release opens the data folders of the releases before it."""

import tarfile
from pathlib import Path

import pika
import pytest

from tests.support.messaging import await_message, drain, get, publish

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures").glob("data-folder-*.tar.gz"))
assert FOLDERS


@pytest.mark.parametrize("archive", FOLDERS, ids=lambda path: path.name)
def test_a_released_data_folder_opens_whole(start_cluster, archive):
    node = start_cluster(0).add_node(start=False)
    with tarfile.open(archive) as files:
        files.extractall(node.data_dir, filter="data")
    node.start()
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
        assert await_message(channel, "reminders").body == b"still waiting"
        assert sorted(drain(channel, "spread")) == [key.encode() for key in "abcdef"]

        publish(channel, "order.later", b"bound", exchange="events")
        channel.basic_reject(await_message(channel, "orders", auto_ack=False).tag, requeue=False)
        assert await_message(channel, "dead").body == b"bound"
