"""Streams on real nodes and disks, and as operators see them."""

import pytest

from tests.support.documents import run_example
from tests.support.http_api import Api
from tests.support.messaging import Consumer, bodies, eventually, numbered, publish, unique
from tests.support.metadata import channel_on
from tests.support.operating import run_ctl_in_process
from warrenmq.testing.nodes import LocalCluster, LocalNode


@pytest.fixture(scope="module")
def cluster(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("streams"), 3)) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def quick_ctl(monkeypatch):
    monkeypatch.setattr(LocalNode, "run_ctl", run_ctl_in_process)


@pytest.fixture
def stream(cluster):
    name = unique("stream")
    arguments = {"x-queue-type": "stream", "x-stream-max-segment-size-bytes": 500}
    with channel_on(cluster[0]) as channel:
        channel.confirm_delivery()
        channel.queue_declare(name, durable=True, arguments=arguments)
        publish(channel, name, *numbered(20))
    yield name
    cluster[0].ctl("delete_queue", name)
    eventually(lambda: not any(map(files_of, cluster)), "its files to go")


def files_of(node):
    return list(node.data_dir.glob("messages/stream-*"))


def row_of(node, stream):
    columns = ("name", "type", "messages", "leader", "members", "synchronised_mirrors")
    return next(row for row in node.ctl_json("list_queues", *columns) if row["name"] == stream)


def await_whole(node, stream):
    eventually(lambda: len(row_of(node, stream)["synchronised_mirrors"]) == 2, "every copy")


def from_the_start(channel, stream):
    return Consumer(channel, stream, 100, arguments={"x-stream-offset": "first"})


def test_clients_ride_out_the_leaders_death_and_it_catches_up(cluster, stream):
    await_whole(cluster[1], stream)
    with channel_on(cluster[1]) as channel:
        channel.confirm_delivery()
        consumer = from_the_start(channel, stream)
        cluster[0].kill()
        try:
            publish(channel, stream, b"20")
            assert bodies(consumer.take(21)) == numbered(21)
        finally:
            cluster[0].start()
    await_whole(cluster[0], stream)
    with channel_on(cluster[0]) as channel:
        assert bodies(from_the_start(channel, stream).take(21)) == numbered(21)


def test_a_copy_is_removed_and_added_and_any_node_still_reads(cluster, stream):
    await_whole(cluster[0], stream)
    cluster[0].ctl("delete_member", stream, cluster[2].name)
    eventually(lambda: not files_of(cluster[2]), "its copy to go")
    with channel_on(cluster[2]) as channel:
        assert bodies(from_the_start(channel, stream).take(20)) == numbered(20)
    cluster[0].ctl("add_member", stream, cluster[2].name)
    await_whole(cluster[0], stream)
    assert files_of(cluster[2])


def test_listings_and_why_know_a_stream(cluster, stream):
    row = row_of(cluster[1], stream)
    assert (row["type"], row["messages"], len(row["members"])) == ("stream", 20, 3)
    api, path = Api(cluster[1]), f"queues/%2F/{stream}"
    eventually(lambda: api.get(path).get("committed_offset") == 19, "its figures")
    queue = api.get(path)
    assert (queue["first_offset"], len(queue["members"])) == (0, 3) and queue["segments"] > 1
    why = api.get(f"{path}/why")
    assert why["contents"] == "It is a stream with offsets 0 to 19, and has 0 consumers."
    assert "no_consumer" not in [finding["cause"] for finding in why["findings"]]
    (exported,) = [each for each in api.get("definitions")["queues"] if each["name"] == stream]
    assert exported["arguments"]["x-queue-type"] == "stream"


def test_a_backup_is_restored_once_and_only_into_an_unused_stream(cluster, stream, tmp_path):
    path, node = str(tmp_path / "backup.wmq"), cluster[1]
    assert "20 messages" in node.ctl("backup", "-p", "/", path, stream)
    assert "has had messages" in node.ctl("restore", "--replace", path, check=False)
    node.ctl("delete_queue", stream)
    assert "and 20 messages" in node.ctl("restore", path)
    assert "and 0 messages" in node.ctl("restore", "--replace", path)
    with channel_on(cluster[2]) as channel:
        publish(channel, stream, b"20")
        assert bodies(from_the_start(channel, stream).take(21)) == numbered(21)


def test_the_example_in_the_docs(cluster):
    assert run_example("using/streams.md", cluster[1].url) == ["0 placed", "1 paid", "2 shipped"]
    cluster[0].ctl("delete_queue", "events")


def test_what_is_for_queues_is_refused(cluster, stream):
    api, path = Api(cluster[1]), f"queues/%2F/{stream}"
    get = {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}
    for method, route, body in [
        ("GET", "messages", None),
        ("DELETE", "contents", None),
        ("POST", "get", get),
    ]:
        reply = api.send(method, f"{path}/{route}", body)
        assert (reply.status_code, "stream" in reply.json()["reason"].replace(stream, "")) == (
            400,
            True,
        )
    assert "not empty" in cluster[1].ctl("delete_queue", stream, "--if-empty", check=False)
