"""Each deliberate difference from RabbitMQ 3.13, as both brokers behave.

No other test may ask which broker it is talking to. See docs/using/compatibility.md.
"""

import struct
from contextlib import suppress

import amqp
import pytest
from pika.exceptions import NackError
from pika.spec import Basic, Channel, Connection, Queue

from tests.conformance.wire import (
    BODY,
    METHOD,
    frame,
    header_frame,
    headers_property,
    method_frame,
    publish_frames,
    sized,
)
from tests.support.brokers import MESSAGE_SIZE_MAX_BYTES, VHOST
from tests.support.messaging import (
    QUIET_S,
    Consumer,
    await_depth,
    await_message,
    bodies,
    depth,
    drain,
    get,
    numbered,
    publish,
    unique,
)
from warrenmq import __version__

QUORUM = {"x-queue-type": "quorum"}
ACCEPTED = "accepted"
DROPPED = "socket closed without a reply"


@pytest.fixture
def either(dial):
    """Picks the expectation for the broker under test."""
    product = dial().greet().server_properties["product"]
    return lambda *, rabbitmq, warrenmq: warrenmq if product == "WarrenMQ" else rabbitmq


def outcome(wire, *requests):
    """Send frames that end in a method with a reply. Return ACCEPTED, DROPPED or the code."""
    wire.write(b"".join(requests))
    try:
        reply = wire.next_method()
    except (EOFError, ConnectionResetError):
        return DROPPED
    return reply.reply_code if isinstance(reply, Channel.Close | Connection.Close) else ACCEPTED


def declare(arguments):
    return method_frame(Queue.Declare(queue=unique("queue"), durable=True, arguments=arguments))


def nested(levels):
    return {"inner": ("F", nested(levels - 1))} if levels else {}


def test_product_and_version(either, dial):
    properties = dial().greet().server_properties
    expected = either(rabbitmq=("RabbitMQ", None), warrenmq=("WarrenMQ", __version__))
    assert (properties["product"], properties.get("warrenmq_version")) == expected
    assert properties["version"] == "3.13.7"


def test_py_amqp_changes_the_prefetch_of_running_consumers(either, broker, channel, queue):
    publish(channel, queue, *numbered(5))
    parameters, received = broker.parameters, []
    with amqp.Connection(
        f"{parameters.host}:{parameters.port}",
        parameters.credentials.username,
        parameters.credentials.password,
        virtual_host=VHOST,
    ) as connection:
        worker = connection.channel()
        worker.basic_qos(0, 1, False)
        worker.basic_consume(queue, callback=received.append)
        worker.basic_qos(0, 3, False)
        expected = either(rabbitmq=1, warrenmq=3)
        while len(received) < expected:
            connection.drain_events(10)
        with suppress(TimeoutError):
            connection.drain_events(QUIET_S)
        assert len(received) == expected


@pytest.mark.parametrize(
    ("arguments", "rabbitmq", "warrenmq"),
    [
        pytest.param({"x-queue-leader-locator": "balanced"}, 406, ACCEPTED, id="classic locator"),
        pytest.param({"x-queue-master-locator": "nearest"}, 541, 406, id="unknown locator"),
        pytest.param({"x-dead-letter-exchange": "x" * 256}, ACCEPTED, 406, id="overlong name"),
    ],
)
def test_queue_arguments(either, wire, arguments, rabbitmq, warrenmq):
    assert outcome(wire, declare(arguments)) == either(rabbitmq=rabbitmq, warrenmq=warrenmq)


def test_tables_nest_only_so_deep(either, wire):
    deep = method_frame(Queue.Declare(exclusive=True), arguments=nested(101))
    assert outcome(wire, deep) == either(rabbitmq=ACCEPTED, warrenmq=501)


@pytest.mark.parametrize(
    ("data", "rabbitmq", "warrenmq"),
    [
        pytest.param(frame(METHOD, 1, struct.pack(">HH", 60, 999)), DROPPED, 503, id="method"),
        pytest.param(
            frame(METHOD, 1, declare({})[7:-5] + sized(b"\x01k?")), DROPPED, 501, id="field type"
        ),
        pytest.param(publish_frames("any", b"", b"\x80\x00\x09cut"), 541, 501, id="properties"),
        pytest.param(
            method_frame(Basic.Publish()) + header_frame(1) + frame(BODY, 1, b"too long"),
            505,
            501,
            id="body size",
        ),
    ],
)
def test_garbled_frames_get_a_precise_code(either, wire, data, rabbitmq, warrenmq):
    code = outcome(wire, data, method_frame(Basic.Qos()))
    assert code == either(rabbitmq=rabbitmq, warrenmq=warrenmq)


def test_an_oversized_message_is_refused_from_its_header(either, own_broker, wire):
    announced = method_frame(Basic.Publish()) + header_frame(MESSAGE_SIZE_MAX_BYTES + 1)
    # A broker that is still waiting for the body objects to the next method instead.
    code = outcome(wire, announced, method_frame(Basic.Qos()))
    assert code == either(rabbitmq=505, warrenmq=406)


def test_headers_keep_their_order(either, wire, queue):
    wire.publish(queue, b"", headers_property({"z": ("t", True), "a": ("t", True)}))
    names = list(wire.call(Basic.Get(queue=queue)).content.headers)
    assert names == either(rabbitmq=["a", "z"], warrenmq=["z", "a"])


def test_an_x_death_sent_by_a_client_is_no_cycle(
    either, channel, new_queue, graveyard, to_graveyard
):
    second = new_queue(to_graveyard | {"x-message-ttl": 1})
    first = new_queue(to_graveyard | {"x-message-ttl": 1, "x-dead-letter-routing-key": second})
    publish(channel, first, b"task")
    publish(channel, first, b"retry", headers=await_message(channel, graveyard).headers)
    publish(channel, first, b"next task")
    expected = either(rabbitmq=[b"next task"], warrenmq=[b"retry", b"next task"])
    assert bodies(Consumer(channel, graveyard).take(len(expected))) == expected


def test_a_full_global_limit_does_not_hold_up_no_ack_consumers(either, channel, queue):
    publish(channel, queue, b"held", b"free")
    channel.basic_qos(prefetch_count=1, global_qos=True)
    Consumer(channel, queue).next()
    expected = either(rabbitmq=[], warrenmq=[b"free"])
    assert bodies(Consumer(channel, queue, auto_ack=True).take_exactly(len(expected))) == expected


def test_a_mandatory_direct_reply_that_arrives_is_not_returned(either, wire, channel, queue):
    client = Consumer(channel, "amq.rabbitmq.reply-to", auto_ack=True)
    publish(channel, queue, b"", reply_to="amq.rabbitmq.reply-to")
    wire.publish(get(channel, queue).properties.reply_to, b"answer", mandatory=True)
    assert client.next().body == b"answer"
    wire.send(Basic.Qos())
    assert len(wire.until(Basic.QosOk)) == either(rabbitmq=1, warrenmq=0)


def test_losing_the_read_right_cancels_a_running_consumer(either, broker, connect, channel, queue):
    user = unique("user")
    broker.ctl("add_user", user, "secret")
    broker.ctl("set_permissions", "-p", VHOST, user, "", "", ".*")
    consumer = Consumer(connect(user).channel(), queue, auto_ack=True)
    broker.ctl("set_permissions", "-p", VHOST, user, "", "", "")
    publish(channel, queue, b"secret")
    expected = either(rabbitmq=([b"secret"], False), warrenmq=([], True))
    assert (bodies(consumer.take_exactly(len(expected[0]))), consumer.cancelled) == expected
    broker.ctl("delete_user", user)


def test_topic_permissions_cover_cc_keys(either, broker, dial):
    user = unique("user")
    broker.ctl("add_user", user, "secret")
    broker.ctl("set_permissions", "-p", VHOST, user, "", ".*", "")
    broker.ctl("set_topic_permissions", "-p", VHOST, user, "amq.topic", "^public$", "")
    wire = dial().open(response=f"\0{user}\0secret")
    copied = headers_property({"CC": ("A", [("S", b"private")])})
    wire.publish("public", b"", copied, exchange="amq.topic")
    code = outcome(wire, method_frame(Basic.Qos()))
    broker.ctl("delete_user", user)
    assert code == either(rabbitmq=ACCEPTED, warrenmq=403)


def test_tuning_outside_the_offer_is_explained(either, dial):
    wire = dial()
    wire.log_in()
    wire.tune(frame_max=4095)
    code = outcome(wire, method_frame(Connection.Open(VHOST), 0))
    assert code == either(rabbitmq=DROPPED, warrenmq=530)


def test_a_quorum_queue_takes_global_qos(either, wire, new_queue):
    wire.call(Basic.Qos(prefetch_count=1, global_qos=True))
    consume = method_frame(Basic.Consume(queue=new_queue(QUORUM)))
    assert outcome(wire, consume) == either(rabbitmq=540, warrenmq=ACCEPTED)


def test_a_quorum_queue_takes_a_conditional_delete(either, wire, new_queue):
    delete = method_frame(Queue.Delete(queue=new_queue(QUORUM), if_empty=True))
    assert outcome(wire, delete) == either(rabbitmq=540, warrenmq=ACCEPTED)


def test_a_quorum_queue_honours_an_exclusive_consumer(either, wire, new_queue):
    queue = new_queue(QUORUM)
    wire.call(Basic.Consume(queue=queue, exclusive=True))
    second = method_frame(Basic.Consume(queue=queue))
    assert outcome(wire, second) == either(rabbitmq=ACCEPTED, warrenmq=403)


def test_a_quorum_queue_keeps_its_length_limit_exactly(either, channel, new_queue):
    queue = new_queue(QUORUM | {"x-max-length": 1, "x-overflow": "reject-publish"})
    with pytest.raises(NackError):
        publish(channel, queue, *numbered(10))
    assert depth(channel, queue) == either(rabbitmq=2, warrenmq=1)


def test_a_quorum_queue_requeues_in_place(either, channel, new_queue):
    queue = new_queue(QUORUM)
    publish(channel, queue, b"1", b"2")
    channel.basic_reject(get(channel, queue, auto_ack=False).tag)
    await_depth(channel, queue, 2)
    assert drain(channel, queue) == either(rabbitmq=[b"2", b"1"], warrenmq=[b"1", b"2"])
