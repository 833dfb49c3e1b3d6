"""A shovel carries on where it was: in a stream, and in its count of messages."""

import pytest

from tests.bridges.proxy import Proxy
from tests.bridges.sites import Site
from tests.bridges.test_amqp10_ends import amqp10
from tests.support.messaging import drain, eventually, numbered
from warrenmq.bridges.position import StreamPosition
from warrenmq.core.message.properties import with_headers
from warrenmq.core.message.tables import long_field

STREAM = {"x-queue-type": "stream"}


def source(site, way):
    if way == "amqp10":
        return amqp10("src", site, "out")
    return {"src_uri": site.uri(way), "src_queue": "out"}


def test_a_position_waits_at_the_oldest_message_without_a_confirm():
    position = StreamPosition()
    for tag, offset in enumerate([10, 11, 15]):
        position.take(tag, with_headers(b"\0\0", {b"x-stream-offset": long_field(offset)}))
    reached = []
    for tag in (2, 0, 1):
        position.settle(tag)
        reached.append(position.reached())
    assert reached == [(10, 0), (11, 1), (16, 3)]


@pytest.mark.parametrize("way", ["local", "remote", "amqp10"])
def test_a_stream_is_read_on_after_an_outage_and_a_change(here, way):
    here.declare("out", b"before", **STREAM)
    with Proxy(here.node.port) as proxy:
        keys = source(here, way) | {"dest_uri": here.uri("remote", proxy.port), "dest_queue": "in"}
        here.set_shovel(**keys)
        here.await_shovel()
        here.fill("out", b"one")
        here.await_shovel(lambda row: row["forwarded"] == 1)
        proxy.cut()
        here.await_shovel("terminated")
        here.fill("out", b"two")
        here.set_shovel(**keys | {"dest_uri": here.uri()})
        here.await_depth("in", 2)
    assert drain(here.channel, "in") == [b"one", b"two"]


@pytest.mark.parametrize("way", ["local", "remote", "amqp10"])
@pytest.mark.parametrize("kind", ["stream", "quorum"])
def test_an_outage_before_the_first_message_misses_none(here, way, kind):
    here.declare("out", **{"x-queue-type": kind})
    here.set_shovel(**source(here, way), dest_queue="in", dest_predeclared=True)
    here.await_reason("no queue 'in'")
    here.fill("out", b"one")
    here.declare("in")
    here.await_depth("in", 1)


def test_a_shovel_that_is_deleted_and_set_again_starts_anew(here):
    here.declare("out", *numbered(3), **STREAM)
    for total in (3, 6):
        keys = {"src_consumer_args": {"x-stream-offset": "first"}}
        here.set_shovel(src_queue="out", dest_queue="in", **keys)
        here.await_depth("in", total)
        here.clear_shovel()


def test_a_stream_that_is_declared_again_is_read_from_its_start(here):
    here.declare("out", *numbered(3), **STREAM)
    keys = {"src_predeclared": True, "src_consumer_args": {"x-stream-offset": 1}}
    here.set_shovel(src_queue="out", dest_queue="in", **keys)
    here.await_shovel(lambda row: row["forwarded"] == 2)
    here.channel.queue_delete("out")
    here.declare("out", b"new", **STREAM)
    here.await_depth("in", 3)


def test_a_queue_whose_messages_have_offsets_is_not_taken_for_a_stream(here):
    here.declare("out")
    here.fill("out", b"one", headers={"x-stream-offset": 7})
    keys = source(here, "remote") | {"dest_queue": "in", "reconnect_delay": 0}
    here.set_shovel(**keys)
    here.await_shovel(lambda row: row["forwarded"] == 1)
    here.set_shovel(**keys | {"dest_queue": "other"})
    here.await_shovel(lambda row: row["state"] == "running" and row["dest_queue"] == "other")
    here.fill("out", b"two")
    here.await_depth("other", 1)


def test_a_count_and_a_place_outlast_a_restart(start_cluster):
    (node,) = start_cluster(1)
    site = Site(node)
    site.declare("out", *numbered(3))
    site.declare("log", *numbered(3), **STREAM)
    site.set_shovel("count", src_queue="out", dest_queue="in", src_delete_after=5)
    first = {"x-stream-offset": "first"}
    site.set_shovel("place", src_queue="log", dest_queue="copy", src_consumer_args=first)
    eventually(lambda: [row["forwarded"] for row in site.shovels()] == [3, 3], "both to move", 40)
    node.stop()
    node.start()

    site = Site(node, site.vhost)
    site.fill("out", *numbered(10))
    site.fill("log", b"last")
    eventually(lambda: [row["forwarded"] for row in site.shovels()] == [1], "one to end", 40)
    site.await_depth("out", 8)
    assert drain(site.channel, "copy") == [*numbered(3), b"last"]
