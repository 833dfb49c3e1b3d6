"""Streams as an AMQP 0-9-1 client sees them."""

from datetime import UTC, datetime, timedelta

import pytest
from pika.exceptions import ChannelClosedByBroker

from tests.support.messaging import (
    Consumer,
    await_depth,
    bodies,
    channel_error,
    connection_error,
    eventually,
    numbered,
    publish,
    unique,
)

STREAM = {"x-queue-type": "stream"}


@pytest.fixture
def stream(new_queue):
    return new_queue(STREAM)


@pytest.fixture
def read(connection):
    def read(stream, start=None, prefetch=100, **more):
        arguments = {f"x-stream-{key.replace('_', '-')}": value for key, value in more.items()}
        if start is not None:
            arguments["x-stream-offset"] = start
        return Consumer(connection.channel(), stream, prefetch, arguments=arguments)

    return read


def offsets(deliveries):
    return [each.properties.headers["x-stream-offset"] for each in deliveries]


def subject(broker, name):
    return f"queue '{name}' in vhost '{broker.parameters.virtual_host}'"


def test_reading_takes_nothing_away(channel, stream, read):
    publish(channel, stream, *numbered(5))
    for _ in range(2):
        consumer = read(stream, "first")
        deliveries = consumer.take(5)
        assert (bodies(deliveries), offsets(deliveries)) == (numbered(5), [0, 1, 2, 3, 4])
        consumer.channel.basic_ack(deliveries[-1].method.delivery_tag, multiple=True)
        consumer.channel.close()


def test_a_message_keeps_its_address_and_properties(channel, new_queue, new_exchange, read):
    exchange = new_exchange("topic")
    stream = new_queue(STREAM, bound_to=exchange, key="#")
    sent = {"content_type": "text/plain", "message_id": "m", "correlation_id": "c", "priority": 3}
    publish(channel, "a.b", b"body", exchange=exchange, headers={"n": 7, "s": "t"}, **sent)
    method, properties, body = read(stream, "first").next()
    assert (method.exchange, method.routing_key, method.redelivered) == (exchange, "a.b", False)
    assert {name: getattr(properties, name) for name in sent} == sent
    assert properties.headers.items() >= {"n": 7, "s": "t", "x-stream-offset": 0}.items()
    assert body == b"body"


def test_only_headers_that_begin_with_x_keep_a_table(channel, stream, read):
    publish(channel, stream, b"", headers={"x-kept": {"a": "b"}, "lost": {"a": "b"}})
    headers = read(stream, "first").next().properties.headers
    assert headers["x-kept"] == {"a": "b"} and "lost" not in headers


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("first", 0),
        ("last", 2),
        ("next", 3),
        (None, 3),
        (0, 0),
        (1, 1),
        (3, 3),
        ("1h", 0),
        (timedelta(hours=-1), 0),
        (timedelta(hours=1), 3),
    ],
    ids=str,
)
def test_where_a_consumer_starts(channel, stream, read, start, expected):
    publish(channel, stream, *numbered(3))
    read(stream, "first").take(3)
    consumer = read(stream, datetime.now(UTC) + start if isinstance(start, timedelta) else start)
    publish(channel, stream, b"3")
    assert offsets(consumer.take(4 - expected)) == list(range(expected, 4))


def test_an_offset_beyond_the_end_is_waited_for(channel, stream, read):
    consumer = read(stream, 2)
    publish(channel, stream, *numbered(3))
    assert consumer.next().body == b"2"


def test_an_offset_may_lie_inside_a_chunk(connection, stream, read):
    publish(connection.channel(), stream, *numbered(300))
    assert offsets(read(stream, 250).take(50)) == list(range(250, 300))


def test_prefetch_is_credit_that_any_settlement_gives_back(channel, stream, read):
    publish(channel, stream, *numbered(6))
    consumer = read(stream, "first", prefetch=2)
    first, second = consumer.take_exactly(2)
    consumer.channel.basic_ack(first.method.delivery_tag)
    consumer.channel.basic_nack(second.method.delivery_tag, requeue=True)
    assert offsets(consumer.take_exactly(2)) == [2, 3]


def test_a_filter_passes_over_other_chunks(channel, stream, read):
    for value in ("red", "green", None, "blue", "red"):
        headers = value and {"x-stream-filter-value": value}
        publish(channel, stream, (value or "none").encode(), headers=headers)
    assert offsets(read(stream, "first", filter="red").take(2)) == [0, 4]
    assert offsets(read(stream, "first", filter=["green", "blue"]).take(2)) == [1, 3]
    assert offsets(read(stream, "first", filter="blue", match_unfiltered=True).take(2)) == [2, 3]


@pytest.mark.parametrize("by_policy", [False, True])
def test_retention_by_size_drops_the_oldest_segments(broker, channel, new_queue, read, by_policy):
    name, arguments = unique("stream"), STREAM | {"x-stream-max-segment-size-bytes": 2_000}
    if by_policy:
        broker.set_policy(name, f"^{name}$", {"max-length-bytes": 6_000}, apply_to="streams")
    new_queue(arguments if by_policy else arguments | {"x-max-length-bytes": 6_000}, name)
    publish(channel, name, *(body.ljust(1_000) for body in numbered(20)))
    eventually(lambda: int(read(name, "first").next().body) >= 10, "retention")
    assert int(read(name, "last").next().body) == 19


def test_a_passive_declaration_counts_the_messages(warrenmq_only, channel, stream):
    publish(channel, stream, *numbered(3))
    await_depth(channel, stream, 3)


def test_dead_letters_can_go_to_a_stream(channel, new_queue, stream, read):
    dying = {"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": stream}
    publish(channel, new_queue(dying), b"late")
    assert read(stream, "first").next().body == b"late"


def test_a_transaction_commits_into_a_stream(connection, stream, read):
    channel = connection.channel()
    channel.tx_select()
    publish(channel, stream, b"undone")
    channel.tx_rollback()
    publish(channel, stream, b"done")
    channel.tx_commit()
    assert read(stream, "first").next().body == b"done"


def test_deleting_it_cancels_its_consumers(warrenmq_only, channel, stream, read):
    consumer = read(stream)
    channel.queue_delete(stream)
    consumer.await_cancel()


def test_a_consumer_needs_a_prefetch(broker, channel, stream):
    problem = f"consumer prefetch count is not set for stream {subject(broker, stream)}"
    with channel_error(406, f"PRECONDITION_FAILED - {problem}"):
        Consumer(channel, stream)


def test_a_consumer_must_acknowledge(broker, channel, stream):
    problem = f"automatic acknowledgement not supported by stream {subject(broker, stream)}"
    with connection_error(540, f"NOT_IMPLEMENTED - {problem}"):
        Consumer(channel, stream, 1, auto_ack=True)


def test_a_prefetch_cannot_be_shared(broker, channel, stream):
    channel.basic_qos(prefetch_count=5, global_qos=True)
    problem = f"consumer prefetch count is not set for stream {subject(broker, stream)}"
    with channel_error(406, f"PRECONDITION_FAILED - {problem}"):
        Consumer(channel, stream)


@pytest.mark.parametrize("method", ["basic.get", "queue.purge"])
def test_what_would_take_messages_away_is_refused(broker, channel, stream, method):
    problem = f"{method} not supported by stream queues {subject(broker, stream)}"
    with connection_error(540, f"NOT_IMPLEMENTED - {problem}"):
        getattr(channel, method.replace(".", "_"))(stream)


def test_an_offset_that_means_nothing_is_refused(broker, read, stream):
    argument = f"invalid arg 'x-stream-offset' for {subject(broker, stream)}"
    problem = '{invalid_stream_offset_arg,{longstr,<<"0D">>}}'
    with channel_error(406, f"PRECONDITION_FAILED - {argument}: {problem}"):
        read(stream, "0D")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"durable": False}, "invalid property 'non-durable' for {}"),
        ({"auto_delete": True}, "invalid property 'auto-delete' for {}"),
        ({"exclusive": True}, "invalid property 'exclusive-owner' for {}"),
        ({"x-max-age": "7d"}, "invalid arg 'x-max-age' for {}: invalid_max_age"),
        (
            {"x-initial-cluster-size": 0},
            "invalid arg 'x-initial-cluster-size' for {}: {{value_zero,0}}",
        ),
        (
            {"x-message-ttl": 1},
            "invalid arg 'x-message-ttl' for {} of queue type rabbit_stream_queue",
        ),
        (
            {"x-stream-max-segment-size-bytes": 4 * 10**9},
            "Exceeded max value for x-stream-max-segment-size-bytes",
        ),
    ],
)
def test_a_declaration_that_is_refused(broker, channel, options, problem):
    name = unique("stream")
    arguments = STREAM | {key: value for key, value in options.items() if key.startswith("x-")}
    flags = {"durable": True} | {
        key: value for key, value in options.items() if key not in arguments
    }
    with channel_error(406, f"PRECONDITION_FAILED - {problem.format(subject(broker, name))}"):
        channel.queue_declare(name, arguments=arguments, **flags)


def test_a_filter_has_at_least_sixteen_bytes(new_queue):
    with pytest.raises(ChannelClosedByBroker, match=r"406.*Invalid value for +x-stream-filter"):
        new_queue(STREAM | {"x-stream-filter-size-bytes": 8})


def test_a_redeclaration_must_repeat_the_retention(channel, new_queue):
    name = new_queue(STREAM | {"x-max-age": "7D"})
    channel.queue_declare(name, durable=True, arguments=STREAM | {"x-max-age": "7D"})
    with pytest.raises(ChannelClosedByBroker, match=r"406.*inequivalent arg 'x-max-age'"):
        channel.queue_declare(name, durable=True, arguments=STREAM)


def test_a_consumer_has_no_priority(broker, channel, stream):
    argument = f"invalid arg 'x-priority' for {subject(broker, stream)}"
    with channel_error(406, f"PRECONDITION_FAILED - {argument} of queue type rabbit_stream_queue"):
        Consumer(channel, stream, 1, arguments={"x-priority": 1})
