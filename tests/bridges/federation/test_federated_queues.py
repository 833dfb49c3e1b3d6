import pytest

from tests.support.http_api import eventually
from tests.support.messaging import (
    Consumer,
    await_depth,
    bodies,
    depth,
    drain,
    numbered,
    publish,
    status,
)


def follow(down, uri, arguments=None, **options):
    down.channel.queue_declare("work", durable=True, arguments=arguments)
    down.set_upstream("up", uri, **options)
    down.federate("^work$", "queues")
    return down.await_links()[0]


def await_consumers(site, count):
    eventually(lambda: status(site.channel, "work").consumer_count == count)


@pytest.mark.parametrize("how", ["uri", "local_uri"])
def test_messages_move_only_while_a_consumer_waits_for_them(up, down, how):
    follow(down, getattr(up, how))
    up.channel.queue_bind("work", "amq.direct", "key")
    publish(up.channel, "key", *numbered(5), exchange="amq.direct")
    assert (depth(up.channel, "work"), status(up.channel, "work").consumer_count) == (5, 0)
    consumer = Consumer(down.channel, "work", auto_ack=True)
    deliveries = consumer.take(5)
    assert bodies(deliveries) == numbered(5)
    headers = deliveries[0].headers
    assert (headers["x-original-exchange"], headers["x-original-routing-key"]) == (
        "amq.direct",
        "key",
    )
    assert [(each["queue"], each["visit-count"]) for each in headers["x-received-from"]] == [
        ("work", 1)
    ]


def test_the_link_stops_consuming_with_the_last_consumer_here(up, down):
    follow(down, up.uri)
    consumer = Consumer(down.channel, "work")
    await_consumers(up, 1)
    consumer.cancel()
    await_consumers(up, 0)
    publish(up.channel, "work", b"stays")
    assert drain(up.channel, "work") == [b"stays"]


def test_a_busy_consumer_leaves_the_backlog_upstream(up, down):
    follow(down, up.uri, prefetch_count=2)
    consumer = Consumer(down.channel, "work", prefetch=1)
    await_consumers(up, 1)
    publish(up.channel, "work", b"held")
    held = consumer.next()
    await_consumers(up, 0)
    publish(up.channel, "work", *numbered(30))
    assert (depth(up.channel, "work"), depth(down.channel, "work")) == (30, 0)
    for body in numbered(30):
        down.channel.basic_ack(held.tag)
        held = consumer.next()
        assert held.body == body


def test_the_upstreams_own_consumers_come_first(up, down):
    follow(down, up.uri, consumer_tag="the-link")
    remote = Consumer(down.channel, "work")
    await_consumers(up, 1)
    (link,) = eventually(lambda: up.api.get(f"consumers/{up.vhost}"))
    assert link["consumer_tag"] == "the-link"
    local = Consumer(up.channel, "work", prefetch=3)
    publish(up.channel, "work", *numbered(5))
    assert bodies(local.take(3)) + bodies(remote.take(2)) == numbered(5)


def test_a_two_way_pair_serves_whichever_side_has_the_consumer(up, down):
    follow(down, up.uri)
    follow(up, down.uri)
    for here, there in [(down, up), (up, down)]:
        publish(there.channel, "work", b"job")
        consumer = Consumer(here.channel, "work", auto_ack=True)
        assert len(consumer.next().headers["x-received-from"]) == 1
        # The other side's only consumer is this link, for which its own link pulls nothing.
        await_consumers(here, 1)
        consumer.cancel()
        await_consumers(there, 0)


@pytest.mark.parametrize("arguments", [{"x-queue-type": "quorum"}, {"x-partitions": 3}])
def test_other_kinds_of_queue_are_declared_upstream_alike_and_pull_too(up, down, arguments):
    follow(down, up.uri, arguments)
    assert up.api.get(f"queues/{up.vhost}/work")["arguments"] == arguments
    publish(up.channel, "work", *numbered(20))
    down.channel.basic_qos(prefetch_count=50, global_qos="x-partitions" in arguments)
    assert sorted(bodies(Consumer(down.channel, "work").take(20))) == sorted(numbered(20))


def test_what_a_full_queue_refuses_is_not_lost(up, down):
    follow(down, up.uri, {"x-max-length": 2, "x-overflow": "reject-publish"}, queue="theirs")
    up.channel.queue_delete("theirs")
    up.channel.queue_declare("theirs", durable=True)
    publish(up.channel, "theirs", *numbered(6))
    consumer = Consumer(down.channel, "work", auto_ack=True)
    assert sorted(bodies(consumer.take(6))) == numbered(6)
    await_depth(up.channel, "theirs", 0)


def test_a_local_stream_is_refused_as_an_upstream(up, down):
    up.channel.queue_declare("work", durable=True, arguments={"x-queue-type": "stream"})
    down.channel.queue_declare("work", durable=True)
    Consumer(down.channel, "work")
    down.set_upstream("up", up.local_uri)
    down.federate("^work$", "queues")
    assert "is a stream" in down.await_links(status="error")[0]["error"]
