import pytest
from pika.spec import Queue

from tests.support.brokers import VHOST
from tests.support.messaging import channel_error, drain, get, publish, unique

QUORUM = {"x-queue-type": "quorum"}


def inequivalent(name, queue, comparison):
    return (
        f"PRECONDITION_FAILED - inequivalent arg '{name}' for queue '{queue}' "
        f"in vhost '{VHOST}': {comparison}"
    )


def test_redeclare_with_other_flags(connection, queue):
    with channel_error(
        406, inequivalent("durable", queue, "received 'false' but current is 'true'")
    ):
        connection.channel().queue_declare(queue)
    with channel_error(
        406, inequivalent("auto_delete", queue, "received 'true' but current is 'false'")
    ):
        connection.channel().queue_declare(queue, durable=True, auto_delete=True)


@pytest.mark.parametrize(
    ("name", "value", "described"),
    [
        ("x-message-ttl", 5000, "'5000' of type 'signedint'"),
        ("x-expires", 60000, "'60000' of type 'signedint'"),
        ("x-max-length", 5, "'5' of type 'signedint'"),
        ("x-max-length-bytes", 2**40, "'1099511627776' of type 'long'"),
        ("x-max-priority", 5, "'5' of type 'signedint'"),
        ("x-overflow", "reject-publish", "'reject-publish' of type 'longstr'"),
        ("x-dead-letter-exchange", "dead", "'dead' of type 'longstr'"),
        ("x-single-active-consumer", True, "'true' of type 'bool'"),
    ],
)
def test_redeclare_adding_or_dropping_an_argument(connection, new_queue, name, value, described):
    plain, special = new_queue(), new_queue({name: value})
    added = f"received the value {described} but current is none"
    with channel_error(406, inequivalent(name, plain, added)):
        connection.channel().queue_declare(plain, durable=True, arguments={name: value})
    dropped = f"received none but current is the value {described}"
    with channel_error(406, inequivalent(name, special, dropped)):
        connection.channel().queue_declare(special, durable=True)


def test_redeclare_with_another_value(channel, new_queue):
    queue = new_queue({"x-message-ttl": 1000})
    with channel_error(
        406, inequivalent("x-message-ttl", queue, "received '2000' but current is '1000'")
    ):
        channel.queue_declare(queue, durable=True, arguments={"x-message-ttl": 2000})


def test_a_number_is_the_same_under_any_integer_tag(wire):
    declare = Queue.Declare(queue=unique("queue"))
    for tag in "LIlbBsui":
        assert wire.call(declare, arguments={"x-message-ttl": (tag, 100)}).queue == declare.queue


def test_unknown_arguments_do_not_count_in_a_redeclare(channel, new_queue):
    queue = new_queue({"x-note": "one", "x-ha-policy": "all"})
    reply = channel.queue_declare(queue, durable=True, arguments={"x-note": "two"})
    assert reply.method.queue == queue


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("x-message-ttl", -1, "{value_negative,-1}"),
        ("x-message-ttl", "soon", '"expected integer, got longstr"'),
        ("x-message-ttl", 2**50, "{value_too_large,1125899906842624}"),
        ("x-expires", 0, "{value_zero,0}"),
        ("x-expires", -1, "{value_negative,-1}"),
        ("x-max-length", -1, "{value_negative,-1}"),
        ("x-max-length-bytes", -1, "{value_negative,-1}"),
        ("x-max-priority", 256, "{max_value_exceeded,256}"),
        ("x-overflow", "explode", "invalid_overflow"),
        ("x-dead-letter-routing-key", "key", "routing_key_but_no_dlx_defined"),
        ("x-single-active-consumer", "yes", "{unacceptable_type,longstr}"),
        ("x-queue-type", "odd", "\"unsupported queue type 'odd'\""),
        ("x-queue-mode", "sleepy", "\"unsupported queue mode 'sleepy'\""),
        ("x-queue-version", 3, "\"unsupported queue version '3'\""),
    ],
)
def test_invalid_argument(channel, name, value, complaint):
    queue = unique("queue")
    with channel_error(
        406,
        f"PRECONDITION_FAILED - invalid arg '{name}' for queue '{queue}' "
        f"in vhost '{VHOST}': {complaint}",
    ):
        channel.queue_declare(queue, arguments={name: value})


def test_a_dead_letter_exchange_must_be_text(channel):
    with channel_error(
        406,
        "PRECONDITION_FAILED - invalid type 'signedint' for arg 'x-dead-letter-exchange' "
        f"in queue 'never' in vhost '{VHOST}'",
    ):
        channel.queue_declare("never", arguments={"x-dead-letter-exchange": 7})


@pytest.mark.parametrize(
    "arguments",
    [
        {"x-queue-mode": "lazy"},
        {"x-queue-mode": "default"},
        {"x-queue-version": 1},
        {"x-queue-version": 2},
        {"x-queue-type": "classic"},
        {"x-queue-master-locator": "min-masters"},
        {"x-queue-master-locator": "random"},
        {"x-queue-master-locator": "client-local"},
        {"x-message-ttl": 2**27 * 1000, "x-expires": 2**27 * 2000},
        QUORUM,
        QUORUM | {"x-queue-leader-locator": "balanced"},
        QUORUM | {"x-queue-leader-locator": "client-local"},
        QUORUM | {"x-quorum-initial-group-size": 1},
    ],
    ids=str,
)
def test_accepted_arguments_give_a_working_queue(channel, new_queue, arguments):
    queue = new_queue(arguments)
    publish(channel, queue, b"1", b"2")
    assert channel.queue_declare(queue, durable=True, arguments=arguments).method.message_count == 2
    assert drain(channel, queue) == [b"1", b"2"]


def test_classic_is_the_default_type(channel, new_queue):
    implicit, explicit = new_queue(), new_queue({"x-queue-type": "classic"})
    channel.queue_declare(implicit, durable=True, arguments={"x-queue-type": "classic"})
    assert channel.queue_declare(explicit, durable=True).method.queue == explicit


def test_the_type_cannot_change(channel, new_queue):
    queue = new_queue({"x-queue-type": "classic"})
    with channel_error(
        406, inequivalent("x-queue-type", queue, "received 'quorum' but current is 'classic'")
    ):
        channel.queue_declare(queue, durable=True, arguments=QUORUM)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({}, "non-durable"),
        ({"durable": True, "exclusive": True}, "exclusive-owner"),
        ({"durable": True, "auto_delete": True}, "auto-delete"),
    ],
)
def test_a_quorum_queue_must_be_lasting(channel, flags, complaint):
    queue = unique("queue")
    with channel_error(
        406,
        f"PRECONDITION_FAILED - invalid property '{complaint}' for queue '{queue}' "
        f"in vhost '{VHOST}'",
    ):
        channel.queue_declare(queue, arguments=QUORUM, **flags)


def test_a_quorum_queue_must_be_named(channel):
    with channel_error(
        406,
        "PRECONDITION_FAILED - Cannot declare a server-named queue for type rabbit_quorum_queue",
    ):
        channel.queue_declare("", durable=True, arguments=QUORUM)


@pytest.mark.parametrize(
    ("name", "kind"), [("x-delivery-limit", "classic"), ("x-max-priority", "quorum")]
)
def test_an_argument_of_the_other_type(channel, name, kind):
    with channel_error(
        406,
        f"PRECONDITION_FAILED - invalid arg '{name}' for queue 'never' in vhost '{VHOST}' "
        f"of queue type rabbit_{kind}_queue",
    ):
        channel.queue_declare("never", durable=True, arguments={"x-queue-type": kind, name: 1})


def test_a_classic_queue_does_not_count_deliveries(channel, queue):
    publish(channel, queue, b"again")
    channel.basic_reject(get(channel, queue, auto_ack=False).tag)
    assert get(channel, queue).properties.headers is None
