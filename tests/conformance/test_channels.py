import pytest
from pika.spec import Access, Basic, Channel, Connection, Exchange, Queue

from tests.conformance.wire import BODY, frame, header_frame, method_frame
from tests.support.brokers import VHOST
from tests.support.messaging import await_depth, drain, get, publish, unique

CLOSE = Channel.Close(200, "bye", 0, 0)


def test_a_closed_number_can_be_used_again(wire):
    wire.call(CLOSE)
    wire.call(Channel.Open())


def test_highest_channel_number(wire):
    assert wire.call(Channel.Open(), 2047).channel == 2047


def test_channel_beyond_the_negotiated_limit(dial):
    wire = dial().open(channel_max=1)
    wire.send(Channel.Open(), 2)
    assert wire.connection_error() == (
        530,
        "NOT_ALLOWED - number of channels opened (1) has reached the negotiated channel_max (1)",
    )


def test_opening_twice(wire):
    wire.send(Channel.Open())
    assert wire.connection_error() == (504, "CHANNEL_ERROR - second 'channel.open' seen")


def test_using_a_channel_that_is_not_open(wire):
    wire.send(Basic.Qos(), 7)
    assert wire.connection_error() == (504, "CHANNEL_ERROR - expected 'channel.open'")


def test_an_error_names_its_method_and_spares_other_channels(wire):
    wire.call(Channel.Open(), 2)
    wire.send(Queue.Declare(queue=unique("missing"), passive=True))
    close = wire.expect(Channel.Close)
    assert (close.channel, close.class_id, close.method_id) == (1, 50, 10)
    wire.call(Basic.Qos(), 2)


def test_stray_frames_and_a_crossing_close_after_an_error(wire, channel, queue):
    wire.send(Queue.Declare(queue=unique("missing"), passive=True))
    wire.expect(Channel.Close)
    wire.publish(queue, b"stray")
    wire.send(Basic.Qos())
    wire.call(CLOSE)
    wire.send(Channel.CloseOk())
    wire.call(Channel.Open())
    assert drain(channel, queue) == []


def test_methods_sent_behind_a_failing_one_are_dropped(wire, channel, queue):
    publish(channel, queue, b"kept")
    wire.write(
        method_frame(Queue.Bind(queue=queue, exchange=unique("missing")))
        + method_frame(Queue.Purge(queue=queue))
    )
    assert wire.channel_error()[0] == 404
    wire.send(Channel.CloseOk())
    wire.call(Channel.Open())
    assert drain(channel, queue) == [b"kept"]


def test_pipelined_methods_are_answered_in_order(wire):
    exchange, queue = unique("exchange"), unique("queue")
    requests = [
        Exchange.Declare(exchange=exchange, type="fanout"),
        Queue.Declare(queue=queue),
        Basic.Qos(),
        Queue.Bind(queue=queue, exchange=exchange),
        Queue.Purge(queue=queue),
        Queue.Unbind(queue=queue, exchange=exchange),
        Queue.Delete(queue=queue),
        Exchange.Delete(exchange=exchange),
        CLOSE,
    ]
    wire.write(b"".join(map(method_frame, requests)))
    assert [wire.next_method().NAME for _ in requests] == [f"{r.NAME}Ok" for r in requests]


def test_nowait_methods_take_effect_in_order_and_get_no_reply(wire):
    source, middle, queue = unique("source"), unique("middle"), unique("queue")
    wire.send(Exchange.Declare(exchange=source, type="fanout", nowait=True))
    wire.send(Exchange.Declare(exchange=middle, type="fanout", nowait=True))
    wire.send(Exchange.Bind(destination=middle, source=source, nowait=True))
    wire.send(Queue.Declare(queue=queue, nowait=True))
    wire.send(Queue.Bind(queue=queue, exchange=middle, nowait=True))
    wire.publish("", b"purged", exchange=source)
    wire.send(Queue.Purge(queue=queue, nowait=True))
    wire.publish("", b"kept", exchange=source)
    wire.send(Basic.Consume(queue=queue, consumer_tag="quiet", no_ack=True, nowait=True))
    assert wire.expect(Basic.Deliver).content.body == b"kept"

    wire.send(Basic.Cancel("quiet", nowait=True))
    wire.send(Exchange.Unbind(destination=middle, source=source, nowait=True))
    wire.send(Queue.Delete(queue=queue, nowait=True))
    wire.send(Exchange.Delete(exchange=middle, nowait=True))
    wire.send(Queue.Declare(queue=queue, passive=True))
    assert wire.channel_error() == (404, f"NOT_FOUND - no queue '{queue}' in vhost '{VHOST}'")


def test_content_of_two_channels_may_interleave(wire, queue):
    wire.call(Channel.Open(), 2)
    start = Basic.Publish(routing_key=queue)
    wire.write(
        method_frame(start, 1)
        + method_frame(start, 2)
        + header_frame(4, channel=2)
        + header_frame(4, channel=1)
        + frame(BODY, 1, b"on")
        + frame(BODY, 2, b"tw")
        + frame(BODY, 1, b"e!")
        + frame(BODY, 2, b"o!")
    )
    fetched = {wire.call(Basic.Get(queue=queue), number).content.body for number in (1, 2)}
    assert fetched == {b"one!", b"two!"}


@pytest.mark.parametrize("ending", ["channel close", "channel error", "connection close", "reset"])
def test_unacknowledged_messages_return_in_order(wire, channel, queue, ending):
    publish(channel, queue, b"1", b"2", b"3")
    wire.call(Basic.Get(queue=queue))
    wire.call(Basic.Get(queue=queue))
    match ending:
        case "channel close":
            wire.call(CLOSE)
        case "channel error":
            wire.send(Basic.Ack(99))
            wire.channel_error()
            wire.send(Channel.CloseOk())
        case "connection close":
            wire.call(Connection.Close(200, "bye", 0, 0), 0)
        case "reset":
            wire.reset()
    await_depth(channel, queue, 3)
    returned = [get(channel, queue) for _ in range(3)]
    assert [(m.body, m.method.redelivered) for m in returned] == [
        (b"1", True),
        (b"2", True),
        (b"3", False),
    ]


def test_flow_can_be_turned_on_but_not_off(wire):
    assert wire.call(Channel.Flow(active=True)).active is True
    wire.send(Channel.Flow(active=False))
    assert wire.connection_error() == (540, "NOT_IMPLEMENTED - active=false")


def test_the_obsolete_access_request_is_granted(wire):
    assert wire.call(Access.Request()).ticket == 1


def test_a_long_reply_text_is_cut_to_fit(wire):
    wire.send(Queue.Declare(queue="q" * 255, passive=True))
    assert wire.channel_error() == (404, f"NOT_FOUND - no queue '{'q' * 255}"[:252] + "...")
