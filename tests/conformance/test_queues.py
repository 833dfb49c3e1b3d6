import re

import pytest
from pika.spec import Basic, Channel, Connection, Queue

from tests.support.brokers import VHOST
from tests.support.messaging import (
    Consumer,
    await_depth,
    channel_error,
    depth,
    drain,
    eventually,
    get,
    publish,
    queue_exists,
    status,
    unique,
)


def locked(queue):
    return (
        f"RESOURCE_LOCKED - cannot obtain exclusive access to locked queue '{queue}' in vhost "
        f"'{VHOST}'. It could be originally declared on another connection or the exclusive "
        "property value does not match that of the original declaration."
    )


def test_declare_ok_counts_ready_messages_and_consumers(channel, queue):
    publish(channel, queue, b"held", b"ready", b"ready")
    Consumer(channel, queue, prefetch=1).next()
    reply = channel.queue_declare(queue, durable=True).method
    assert (reply.queue, reply.message_count, reply.consumer_count) == (queue, 2, 1)


def test_server_names_are_unique_and_usable(channel):
    first, second = (channel.queue_declare("").method.queue for _ in range(2))
    assert re.fullmatch(r"amq\.gen-[\w-]{22}", first) and first != second
    publish(channel, first, b"found")
    assert drain(channel, first) == [b"found"]
    channel.queue_delete(first)


def test_passive_declare_ignores_the_other_fields(channel, queue):
    reply = channel.queue_declare(
        queue, passive=True, auto_delete=True, exclusive=True, arguments={"x-max-length": 1}
    )
    assert reply.method.queue == queue


@pytest.mark.parametrize(
    "operation",
    [
        pytest.param(status, id="passive declare"),
        pytest.param(get, id="get"),
        pytest.param(Consumer, id="consume"),
        pytest.param(lambda channel, queue: channel.queue_purge(queue), id="purge"),
    ],
)
def test_missing_queue(channel, operation):
    with channel_error(404, f"NOT_FOUND - no queue 'missing' in vhost '{VHOST}'"):
        operation(channel, "missing")


def test_reserved_prefix(channel):
    with channel_error(
        403, "ACCESS_REFUSED - queue name 'amq.mine' contains reserved prefix 'amq.*'"
    ):
        channel.queue_declare("amq.mine")


@pytest.mark.parametrize("ending", ["/../%2F *#'\"\\", "очередь-队列-🐇", "n" * 238])
def test_any_text_is_a_name(channel, new_queue, ending):
    queue = new_queue(name=f"{unique('queue')}-{ending}")
    publish(channel, queue, b"found", delivery_mode=2)
    assert drain(channel, queue) == [b"found"]


def test_line_breaks_are_dropped_from_a_declared_name(wire):
    name = unique("queue")
    assert wire.call(Queue.Declare(queue=f"{name}\r\n")).queue == name


def test_the_empty_name_means_the_channels_last_queue(wire, new_exchange):
    exchange = new_exchange()
    name = wire.call(Queue.Declare(queue=unique("queue"))).queue
    # With an empty key as well, the key is that queue's name.
    wire.call(Queue.Bind(queue="", exchange=exchange, routing_key=""))
    for body in (b"got", b"purged"):
        wire.publish(name, body, exchange=exchange)
    assert wire.call(Basic.Get(queue="", no_ack=True)).content.body == b"got"
    assert wire.call(Queue.Purge(queue="")).message_count == 1
    wire.call(Queue.Unbind(queue="", exchange=exchange, routing_key=""))
    wire.publish(name, b"unbound", exchange=exchange)
    wire.call(Basic.Consume(queue="", consumer_tag="tag"))
    wire.call(Basic.Cancel("tag"))
    assert wire.call(Queue.Delete(queue="")).message_count == 0


def test_the_empty_name_before_any_declare(wire):
    wire.send(Basic.Get(queue=""))
    assert wire.channel_error() == (404, "NOT_FOUND - no previously declared queue")


def test_purge_spares_unacknowledged_messages(channel, queue):
    publish(channel, queue, b"held", b"purged", b"purged")
    held = get(channel, queue, auto_ack=False)
    assert channel.queue_purge(queue).method.message_count == 2
    channel.basic_reject(held.tag)
    assert drain(channel, queue) == [b"held"]


def test_delete_counts_ready_messages_and_may_be_repeated(channel, queue):
    publish(channel, queue, b"held", b"ready", b"ready")
    get(channel, queue, auto_ack=False)
    assert channel.queue_delete(queue).method.message_count == 2
    assert channel.queue_delete(queue).method.message_count == 0


def test_a_redeclared_queue_inherits_nothing(channel, new_exchange, new_queue):
    exchange = new_exchange("fanout")
    queue = new_queue(bound_to=exchange)
    publish(channel, queue, b"held", b"ready", delivery_mode=2)
    held = get(channel, queue, auto_ack=False)
    channel.queue_delete(queue)
    new_queue(name=queue)
    publish(channel, "", b"through the old binding", exchange=exchange)
    publish(channel, queue, b"new")
    channel.basic_reject(held.tag)
    assert drain(channel, queue) == [b"new"]


def test_delete_if_empty(connection, channel, queue):
    publish(channel, queue, b"ready")
    with channel_error(406, f"PRECONDITION_FAILED - queue '{queue}' in vhost '{VHOST}' not empty"):
        connection.channel().queue_delete(queue, if_empty=True)
    assert drain(channel, queue) == [b"ready"]
    channel.queue_delete(queue, if_empty=True)
    assert not queue_exists(connection, queue)


def test_delete_if_unused(connection, channel, queue):
    consumer = Consumer(channel, queue)
    with channel_error(406, f"PRECONDITION_FAILED - queue '{queue}' in vhost '{VHOST}' in use"):
        connection.channel().queue_delete(queue, if_unused=True)
    consumer.cancel()
    channel.queue_delete(queue, if_unused=True)
    assert not queue_exists(connection, queue)


def test_auto_delete_waits_for_the_last_consumer(connection, channel, new_queue):
    queue = new_queue(auto_delete=True)
    get(channel, queue)
    first, second = Consumer(channel, queue), Consumer(channel, queue)
    first.cancel()
    assert queue_exists(connection, queue)
    second.cancel()
    eventually(lambda: not queue_exists(connection, queue), "the queue to go")


def test_auto_delete_when_the_consumer_vanishes(wire, connection, new_queue):
    queue = new_queue(auto_delete=True)
    wire.call(Basic.Consume(queue=queue))
    wire.reset()
    eventually(lambda: not queue_exists(connection, queue), "the queue to go")


def test_an_auto_delete_queue_can_be_redeclared_straight_after_it_goes(channel):
    name = unique("queue")
    for _ in range(10):
        channel.queue_declare(name, auto_delete=True)
        consumer = Consumer(channel, name, auto_ack=True)
        publish(channel, name, b"round")
        assert consumer.next().body == b"round"
        consumer.cancel()


@pytest.mark.parametrize(
    "operation",
    [
        pytest.param(lambda channel, q: channel.queue_declare(q, exclusive=True), id="declare"),
        pytest.param(status, id="passive declare"),
        pytest.param(get, id="get"),
        pytest.param(Consumer, id="consume"),
        pytest.param(lambda channel, q: channel.queue_bind(q, "amq.direct"), id="bind"),
        pytest.param(lambda channel, q: channel.queue_purge(q), id="purge"),
        pytest.param(lambda channel, q: channel.queue_delete(q), id="delete"),
    ],
)
def test_an_exclusive_queue_is_locked_to_others(connect, channel, operation):
    queue = unique("queue")
    connect(at_home=True).channel().queue_declare(queue, exclusive=True)
    with channel_error(405, locked(queue)):
        operation(channel, queue)


def test_anyone_may_publish_to_an_exclusive_queue(connect, channel):
    owner = connect(at_home=True)
    with owner.channel() as declaring:
        queue = declaring.queue_declare("", exclusive=True).method.queue
    publish(channel, queue, b"from outside")
    assert drain(owner.channel(), queue) == [b"from outside"]


@pytest.mark.parametrize("exclusive", [True, False])
def test_exclusivity_cannot_change(channel, exclusive):
    queue = unique("queue")
    channel.queue_declare(queue, exclusive=exclusive)
    with channel_error(405, locked(queue)):
        channel.queue_declare(queue, exclusive=not exclusive)


@pytest.mark.parametrize("ending", ["clean", "error"])
def test_an_exclusive_name_is_free_once_its_connection_has_closed(wire, connect, ending):
    queue, successor = unique("queue"), connect(at_home=True)
    wire.call(Queue.Declare(queue=queue, exclusive=True))
    wire.publish(queue, b"old")
    with channel_error(405, locked(queue)):
        successor.channel().queue_declare(queue, exclusive=True)
    channel = successor.channel()
    if ending == "clean":
        wire.call(Connection.Close(200, "bye", 0, 0), 0)
    else:
        wire.send(Channel.Open())
        wire.connection_error()
        wire.send(Connection.CloseOk(), 0)
        wire.frames_until_closed()
    assert channel.queue_declare(queue, exclusive=True).method.message_count == 0
    publish(channel, queue, b"new")
    assert drain(channel, queue) == [b"new"]


def test_an_exclusive_queue_goes_when_its_owner_vanishes(wire, connection):
    queue = wire.call(Queue.Declare(exclusive=True, durable=True)).queue
    wire.reset()
    eventually(lambda: not queue_exists(connection, queue), "the queue to go")


def test_an_owner_leaving_spares_a_later_queue_of_the_same_name(connect, channel):
    queue, former = unique("queue"), connect().channel()
    former.queue_declare(queue, exclusive=True)
    former.queue_delete(queue)
    channel.queue_declare(queue)
    publish(channel, queue, b"safe")
    former.connection.close()
    assert depth(channel, queue) == 1


def test_deleting_a_heavily_bound_queue_does_not_stop_confirms(
    wire, channel, new_exchange, new_queue
):
    exchange = new_exchange("topic")
    doomed, other = new_queue(durable=False), new_queue(bound_to=exchange, key="#")
    # A channel makes one change at a time, so many channels are far quicker.
    binders = range(2, 102)
    for number in binders:
        wire.call(Channel.Open(), number)
    for key in range(3000):
        bind = Queue.Bind(queue=doomed, exchange=exchange, routing_key=str(key))
        wire.send(bind, binders[key % len(binders)])
    for _ in range(3000):
        wire.expect(Queue.BindOk)
    wire.send(Queue.Delete(queue=doomed))
    for number in range(100):
        publish(channel, str(number), b"confirmed", exchange=exchange)
    wire.expect(Queue.DeleteOk)
    await_depth(channel, other, 100)


def test_delete_if_empty_overlooks_unacknowledged_messages(connection, channel, queue):
    publish(channel, queue, b"held")
    get(channel, queue, auto_ack=False)
    channel.queue_delete(queue, if_empty=True)
    assert not queue_exists(connection, queue)


def test_racing_declares_of_one_name_make_one_queue(dial, channel):
    name, wires = unique("queue"), [dial().open() for _ in range(5)]
    for wire in wires:
        wire.send(Queue.Declare(queue=name))
        wire.publish(name, b"counted")
    for wire in wires:
        wire.expect(Queue.DeclareOk)
    await_depth(channel, name, len(wires))


def test_one_of_racing_exclusive_declares_wins(dial):
    name, wires = unique("queue"), [dial().open() for _ in range(5)]
    for wire in wires:
        wire.send(Queue.Declare(queue=name, exclusive=True))
    codes = [getattr(wire.next_method(), "reply_code", 200) for wire in wires]
    assert sorted(codes) == [200, 405, 405, 405, 405]


def test_an_owner_that_vanishes_while_declaring_leaves_nothing(wire, connection):
    names = [unique("queue") for _ in range(10)]
    for name in names:
        wire.send(Queue.Declare(queue=name, exclusive=True))
    wire.expect(Queue.DeclareOk)
    wire.reset()
    eventually(lambda: not queue_exists(connection, names[0]), "the first queue to go")
    eventually(lambda: not any(queue_exists(connection, name) for name in names), "all to go")
