import pytest

from tests.support.brokers import VHOST
from tests.support.messaging import (
    channel_error,
    drain,
    eventually,
    exchange_exists,
    publish,
    unique,
)

DEFAULT_IS_OFF_LIMITS = "ACCESS_REFUSED - operation not permitted on the default exchange"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("amq.direct", "direct"),
        ("amq.fanout", "fanout"),
        ("amq.topic", "topic"),
        ("amq.headers", "headers"),
        ("amq.match", "headers"),
    ],
)
def test_built_in_exchanges_can_be_redeclared_but_not_deleted(channel, name, kind):
    channel.exchange_declare(name, kind, durable=True)
    with channel_error(
        403, f"ACCESS_REFUSED - deletion of system exchange '{name}' in vhost '{VHOST}' not allowed"
    ):
        channel.exchange_delete(name)


def test_declare_and_delete_may_be_repeated(connection, channel):
    name = unique("exchange")
    for _ in range(2):
        channel.exchange_declare(name, "topic", durable=True)
    assert exchange_exists(connection, name)
    for _ in range(2):
        channel.exchange_delete(name)
    assert not exchange_exists(connection, name)


def test_passive_declare_ignores_the_other_fields(channel, new_exchange):
    reply = channel.exchange_declare(new_exchange("topic"), "fanout", passive=True, durable=True)
    assert reply.method.NAME == "Exchange.DeclareOk"


def test_passive_declare_of_a_missing_exchange(channel):
    with channel_error(404, f"NOT_FOUND - no exchange 'missing' in vhost '{VHOST}'"):
        channel.exchange_declare("missing", passive=True)


@pytest.mark.parametrize(
    ("change", "name", "comparison"),
    [
        ({"exchange_type": "topic"}, "type", "received 'topic' but current is 'direct'"),
        ({"durable": True}, "durable", "received 'true' but current is 'false'"),
        ({"auto_delete": True}, "auto_delete", "received 'true' but current is 'false'"),
        ({"internal": True}, "internal", "received 'true' but current is 'false'"),
        (
            {"arguments": {"alternate-exchange": "other"}},
            "alternate-exchange",
            "received the value 'other' of type 'longstr' but current is none",
        ),
    ],
)
def test_redeclare_must_be_equivalent(channel, new_exchange, change, name, comparison):
    exchange = new_exchange("direct")
    with channel_error(
        406,
        f"PRECONDITION_FAILED - inequivalent arg '{name}' for exchange '{exchange}' "
        f"in vhost '{VHOST}': {comparison}",
    ):
        channel.exchange_declare(exchange, **{"exchange_type": "direct"} | change)


def test_unknown_arguments_do_not_count_in_a_redeclare(channel, new_exchange):
    reply = channel.exchange_declare(new_exchange("direct", {"note": 1}), arguments={"note": 2})
    assert reply.method.NAME == "Exchange.DeclareOk"


def test_unknown_type(channel):
    with channel_error(406, "PRECONDITION_FAILED - unknown exchange type 'x-imaginary'"):
        channel.exchange_declare(unique("exchange"), "x-imaginary")


def test_reserved_prefix(channel):
    with channel_error(
        403, "ACCESS_REFUSED - exchange name 'amq.mine' contains reserved prefix 'amq.*'"
    ):
        channel.exchange_declare("amq.mine")


@pytest.mark.parametrize(
    "operation",
    [
        pytest.param(lambda channel, _: channel.exchange_declare("", durable=True), id="declare"),
        pytest.param(lambda channel, _: channel.exchange_declare("", passive=True), id="passive"),
        pytest.param(lambda channel, _: channel.exchange_delete(""), id="delete"),
        pytest.param(lambda channel, queue: channel.queue_bind(queue, "", "key"), id="bind"),
        pytest.param(lambda channel, queue: channel.queue_unbind(queue, "", queue), id="unbind"),
        pytest.param(lambda channel, _: channel.exchange_bind("amq.topic", ""), id="as source"),
        pytest.param(lambda channel, _: channel.exchange_bind("", "amq.topic"), id="as target"),
    ],
)
def test_the_default_exchange_cannot_be_touched(channel, queue, operation):
    with channel_error(403, DEFAULT_IS_OFF_LIMITS):
        operation(channel, queue)


def test_delete_if_unused(connection, channel, new_exchange, new_queue):
    exchange = new_exchange()
    queue = new_queue(bound_to=exchange)
    with channel_error(
        406, f"PRECONDITION_FAILED - exchange '{exchange}' in vhost '{VHOST}' in use"
    ):
        connection.channel().exchange_delete(exchange, if_unused=True)
    channel.queue_unbind(queue, exchange, "")
    channel.exchange_delete(exchange, if_unused=True)
    assert not exchange_exists(connection, exchange)


def test_bindings_go_with_their_exchange(channel, new_exchange, new_queue):
    source, exchange = new_exchange("fanout"), new_exchange("fanout")
    queue = new_queue(bound_to=exchange)
    channel.exchange_bind(exchange, source)
    publish(channel, "", b"before", exchange=source)
    channel.exchange_delete(exchange)
    channel.exchange_declare(exchange, "fanout")
    publish(channel, "", b"queue binding is gone", exchange=exchange)
    channel.queue_bind(queue, exchange)
    publish(channel, "", b"exchange binding is gone", exchange=source)
    assert drain(channel, queue) == [b"before"]


def test_auto_delete_waits_for_the_last_binding(connection, channel, new_exchange, new_queue):
    exchange = new_exchange(auto_delete=True)
    first, second = new_queue(bound_to=exchange), new_queue(bound_to=exchange)
    channel.queue_unbind(first, exchange, "")
    assert exchange_exists(connection, exchange)
    channel.queue_delete(second)
    assert not exchange_exists(connection, exchange)


def test_auto_delete_is_not_set_off_by_an_unbind_of_nothing(
    connection, channel, new_exchange, queue
):
    exchange = new_exchange(auto_delete=True)
    channel.queue_unbind(queue, exchange, "never bound")
    assert exchange_exists(connection, exchange)


def test_auto_delete_cascades_from_a_closed_connection(connect, connection, new_exchange):
    outer, inner = new_exchange(auto_delete=True), new_exchange(auto_delete=True)
    owner = connect().channel()
    owner.exchange_bind(inner, outer)
    owner.queue_bind(owner.queue_declare("", exclusive=True).method.queue, inner)
    owner.connection.close()
    eventually(lambda: not exchange_exists(connection, outer), "the outer exchange to go")
    assert not exchange_exists(connection, inner)


def test_internal_exchange_is_reached_only_through_another(channel, new_exchange, new_queue):
    front, internal = new_exchange("fanout"), new_exchange("fanout", internal=True)
    queue = new_queue(bound_to=internal)
    channel.exchange_bind(internal, front)
    publish(channel, "", b"indirect", exchange=front)
    assert drain(channel, queue) == [b"indirect"]
    with channel_error(
        403, f"ACCESS_REFUSED - cannot publish to internal exchange '{internal}' in vhost '{VHOST}'"
    ):
        publish(channel, "", b"direct", exchange=internal)


def test_line_breaks_are_dropped_from_a_declared_name(connection, channel):
    name = unique("exchange")
    channel.exchange_declare(f"{name}\r\n")
    assert exchange_exists(connection, name)
