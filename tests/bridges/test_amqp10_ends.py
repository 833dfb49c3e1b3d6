"""Shovels whose source or destination speaks AMQP 1.0."""

import pytest

from tests.bridges.plain_broker import PlainBroker
from tests.support.amqp10_wire import dial_amqp10, message, queue_address
from tests.support.messaging import eventually


def amqp10(prefix, site, queue, query=""):
    uri = f"amqp://guest:guest@127.0.0.1:{site.node.port}?hostname=vhost:{site.vhost}{query}"
    keys = {"protocol": "amqp10", "uri": uri, "address": queue_address(queue)}
    return {f"{prefix}_{key}": value for key, value in keys.items()}


def bodies_in(site, queue, count):
    site.await_depth(queue, count)
    return [site.channel.basic_get(queue, auto_ack=True)[2] for _ in range(count)]


@pytest.mark.parametrize("ack_mode", ["on-confirm", "on-publish", "no-ack"])
def test_messages_cross_both_ends_in_order(here, there, ack_mode):
    bodies = [b"%d" % n for n in range(300)] + [bytes(400_000), b""]
    here.declare("out", *bodies)
    there.declare("in")
    ends = amqp10("src", here, "out") | amqp10("dest", there, "in")
    here.set_shovel(ack_mode=ack_mode, src_prefetch_count=50, **ends)
    assert bodies_in(there, "in", len(bodies)) == bodies
    here.clear_shovel()
    eventually(lambda: not here.shovels(), "the end of the shovel")
    assert here.depth("out") == 0


def test_a_message_of_amqp_1_0_arrives_unchanged(here, there):
    there.declare("out")
    bare = message({"a": [1]}, application={"n": 1}, subject="s")
    wire = dial_amqp10(there.node.port).open(there.vhost).begin()
    wire.publish_all("/queues/out", [bare])
    wire.disconnect()
    here.set_shovel(dest_queue="in", dest_add_forward_headers=True, **amqp10("src", there, "out"))
    here.await_depth("in", 1)
    wire = dial_amqp10(here.node.port).open(here.vhost).begin()
    wire.receiver("/queues/in", 1)
    got = wire.take()
    wire.disconnect()
    assert got.payload.endswith(bare)
    assert got.annotations["x-shovelled"][0]["src-address"] == "/queues/out"


def test_what_the_destination_rejects_waits_for_room(here, there):
    here.declare("out", b"1", b"2", b"3")
    there.declare("in", **{"x-max-length": 2, "x-overflow": "reject-publish"})
    here.set_shovel(src_queue="out", **amqp10("dest", there, "in"))
    here.await_shovel(lambda row: "rejects a message" in str(row))
    taken = [there.channel.basic_get("in", auto_ack=True)[2]]
    assert taken + bodies_in(there, "in", 2) == [b"1", b"2", b"3"]


@pytest.mark.parametrize(("product", "refusals"), [("RabbitMQ", 1), ("Another", 0)])
def test_a_source_that_takes_no_filter_is_read_after_an_outage(here, product, refusals):
    with PlainBroker(product) as broker:
        source = {"src_uri": f"amqp://127.0.0.1:{broker.port}", "src_address": "out"}
        here.set_shovel(src_protocol="amqp10", dest_queue="in", dest_predeclared=True, **source)
        here.await_reason("no queue 'in'")
        here.declare("in")
        assert bodies_in(here, "in", 1) == [b"one"]
        here.clear_shovel()
    assert broker.refusals == refusals


@pytest.mark.parametrize(
    ("query", "reason"),
    [("", "amqp:not-found no queue 'missing'"), ("&sasl=external", "refused the login")],
)
def test_a_refusal_is_in_the_status(here, there, query, reason):
    here.set_shovel(dest_queue="in", **amqp10("src", there, "missing", query))
    assert here.await_reason(reason)["state"] == "terminated"
