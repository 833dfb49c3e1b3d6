import random

import pika
import pytest
from pika.spec import Basic, Confirm, Queue

from tests.conformance.wire import FRAME_OVERHEAD, headers_property, publish_frames
from tests.support.brokers import MESSAGE_SIZE_MAX_BYTES, VHOST
from tests.support.messaging import (
    Consumer,
    await_depth,
    bodies,
    channel_error,
    drain,
    get,
    numbered,
    publish,
)

PERSISTENT = pika.BasicProperties(delivery_mode=2)
EVERY_TYPE = {
    "bool": ("t", True),
    "i8": ("b", -128),
    "u8": ("B", 255),
    "i16": ("s", -2),
    "u16": ("u", 65535),
    "i32": ("I", -70000),
    "u32": ("i", 2**32 - 1),
    "i64": ("l", -(2**40)),
    "float": ("f", 1.5),
    "double": ("d", -2.25),
    "decimal": ("D", b"\x02\x00\x00\x01\x3a"),
    "text": ("S", b"not utf-8: \xff"),
    "bytes": ("x", b"\x00\xce"),
    "time": ("T", 1_700_000_000),
    "void": ("V", None),
    "array": ("A", [("s", -1), ("A", []), ("F", {"deep": ("B", 1)})]),
    "table": ("F", {"inner": ("u", 7), "empty": ("F", {})}),
}


def test_every_property_arrives(broker, channel, queue):
    properties = {
        "content_type": "text/plain",
        "content_encoding": "utf-8",
        "headers": {"name": "value"},
        "delivery_mode": 2,
        "priority": 3,
        "correlation_id": "correlation",
        "reply_to": "replies",
        "expiration": "600000",
        "message_id": "id",
        "timestamp": 1_700_000_000,
        "type": "kind",
        "user_id": broker.user,
        "app_id": "app",
        "cluster_id": "cluster",
    }
    publish(channel, queue, b"body", **properties)
    assert vars(get(channel, queue).properties) == properties


def test_header_tags_survive_delivery_and_dead_lettering(wire, channel, graveyard, to_graveyard):
    queue = channel.queue_declare("", arguments=to_graveyard).method.queue
    properties = headers_property(EVERY_TYPE)
    wire.publish(queue, b"typed", properties)
    fetched = wire.call(Basic.Get(queue=queue))
    assert fetched.content.headers == EVERY_TYPE

    wire.send(Basic.Reject(fetched.delivery_tag, requeue=False))
    await_depth(channel, graveyard, 1)
    headers = wire.call(Basic.Get(queue=graveyard)).content.headers
    assert {name: headers[name] for name in EVERY_TYPE} == EVERY_TYPE


def test_header_tags_survive_the_removal_of_bcc(wire, queue):
    wire.publish(
        "elsewhere", b"", headers_property(EVERY_TYPE | {"BCC": ("A", [("S", queue.encode())])})
    )
    assert wire.call(Basic.Get(queue=queue)).content.headers == EVERY_TYPE


def test_every_type_is_accepted_in_arguments(wire):
    assert wire.call(Queue.Declare(exclusive=True), arguments=EVERY_TYPE).message_count == 0


def test_headers_exchange_compares_numbers_by_value(wire, new_exchange, queue):
    exchange = new_exchange("headers")
    wire.call(Queue.Bind(queue=queue, exchange=exchange), arguments={"n": ("b", 5)})
    for field in [("l", 5), ("u", 5), ("l", 6), ("S", b"5")]:
        wire.publish("", b"", headers_property({"n": field}), exchange=exchange)
    assert wire.call(Queue.Purge(queue=queue)).message_count == 2


@pytest.mark.parametrize("size", [0, 1, 131064, 131065, 3_000_000])
@pytest.mark.parametrize("delivery_mode", [1, 2], ids=["transient", "persistent"])
def test_bodies_of_any_size(channel, queue, size, delivery_mode):
    body = random.Random(size).randbytes(size)
    publish(channel, queue, body, body, delivery_mode=delivery_mode)
    assert get(channel, queue).body == body
    assert Consumer(channel, queue).next().body == body


def test_body_is_cut_to_the_consumers_frame_size_and_headers_are_not(wire, dial, queue):
    properties, body = headers_property({"large": ("S", b"h" * 6000)}), b"b" * 10_000
    wire.publish(queue, body, properties)
    narrow = dial().open(frame_max=4096)
    narrow.call(Basic.Consume(queue=queue))
    content = narrow.expect(Basic.Deliver).content
    assert (content.properties, content.body) == (properties, body)
    assert max(map(len, content.pieces)) == 4096 - FRAME_OVERHEAD


def test_message_over_the_size_limit(own_broker, channel, queue):
    limit = MESSAGE_SIZE_MAX_BYTES
    publish(channel, queue, bytes(limit))
    with channel_error(
        406,
        f"PRECONDITION_FAILED - message size {limit + 1} "
        f"is larger than configured max size {limit}",
    ):
        publish(channel, queue, bytes(limit + 1))


def test_order_holds_across_persistent_and_transient_messages(connection, channel, queue):
    consumer, publisher = Consumer(channel, queue, auto_ack=True), connection.channel()
    for number, body in enumerate(numbered(1000)):
        publish(publisher, queue, body, delivery_mode=1 + (number % 3 == 0))
    assert bodies(consumer.take(1000)) == numbered(1000)


def test_missing_exchange(channel):
    with channel_error(404, f"NOT_FOUND - no exchange 'missing' in vhost '{VHOST}'"):
        publish(channel, "key", b"", exchange="missing")


def test_an_exchange_deleted_between_publishes(channel, new_exchange):
    exchange = new_exchange()
    publish(channel, "key", b"", exchange=exchange)
    channel.exchange_delete(exchange)
    with channel_error(404, f"NOT_FOUND - no exchange '{exchange}' in vhost '{VHOST}'"):
        publish(channel, "key", b"", exchange=exchange)


def test_immediate_is_not_implemented(wire, queue):
    wire.publish(queue, immediate=True)
    assert wire.connection_error() == (540, "NOT_IMPLEMENTED - immediate=true")


def test_user_id_must_be_the_publishers(broker, channel, queue):
    with channel_error(
        406,
        "PRECONDITION_FAILED - user_id property set to 'someone' "
        f"but authenticated user was '{broker.user}'",
    ):
        publish(channel, queue, b"", user_id="someone")


def test_mandatory_returns_the_whole_message(wire):
    properties = headers_property({"note": ("s", -1)})
    wire.publish("nowhere", b"dropped", exchange="amq.direct")
    wire.publish("nowhere", b"returned", properties, exchange="amq.direct", mandatory=True)
    returned = wire.expect(Basic.Return)
    assert (returned.reply_code, returned.reply_text) == (312, "NO_ROUTE")
    assert (returned.exchange, returned.routing_key) == ("amq.direct", "nowhere")
    assert (returned.content.properties, returned.content.body) == (properties, b"returned")


def test_a_return_comes_before_its_confirm(wire, queue):
    wire.call(Confirm.Select())
    wire.publish("nowhere", mandatory=True)
    wire.expect(Basic.Return)
    assert wire.confirms(1) == {1: True}
    wire.publish(queue, mandatory=True)
    assert wire.expect(Basic.Ack).delivery_tag == 2


def test_confirms_count_from_select(wire, queue):
    wire.publish(queue, b"before")
    wire.send(Confirm.Select(nowait=True))
    wire.publish(queue, b"first")
    assert wire.expect(Basic.Ack).delivery_tag == 1
    wire.call(Confirm.Select())
    wire.publish(queue, b"second")
    assert wire.expect(Basic.Ack).delivery_tag == 2


def test_mixed_confirms_settle_each_tag_once(wire, new_queue):
    durable, transient = new_queue(), new_queue(durable=False)
    full = new_queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    wire.call(Confirm.Select())
    round_of_five = (
        publish_frames(durable, b"slow", PERSISTENT)
        + publish_frames(transient, b"quick")
        + publish_frames("nowhere")
        + publish_frames(durable, b"quick")
        + publish_frames(full, b"refused after the first")
    )
    wire.write(round_of_five * 100)
    outcomes = wire.confirms(500)
    assert [tag for tag, acked in sorted(outcomes.items()) if not acked] == list(range(10, 501, 5))
    wire.expect_nothing()


def test_a_confirm_covers_every_queue_of_a_fanout(channel, connect, new_exchange, new_queue):
    exchange = new_exchange("fanout")
    queues = [new_queue(bound_to=exchange, durable=durable) for durable in (True, True, False)]
    other = connect(at_home=True).channel()
    publish(channel, "", b"everywhere", exchange=exchange, delivery_mode=2)
    assert [drain(other, queue) for queue in queues] == [[b"everywhere"]] * 3


def test_deleting_a_queue_acks_what_was_pending_on_it(wire, channel, new_exchange, new_queue):
    exchange = new_exchange("fanout")
    doomed, kept = new_queue(bound_to=exchange), new_queue(bound_to=exchange)
    wire.call(Confirm.Select())
    burst = publish_frames("", b"pending", PERSISTENT, exchange=exchange) * 500
    wire.write(burst)
    channel.queue_delete(doomed)
    wire.write(burst)
    assert all(wire.confirms(1000).values())
    await_depth(channel, kept, 1000)
