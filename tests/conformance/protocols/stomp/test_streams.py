"""Reading a stream: from where, and with which filter."""

import pytest

from tests.support.messaging import bodies, numbered, unique

READING = {"ack": "client", "prefetch_count": 10}


@pytest.fixture
def stream(client):
    name = unique("stream")
    client.send(f"/queue/{name}", *numbered(3), x_queue_type="stream", x_max_age="1D")
    return f"/amq/queue/{name}"


@pytest.mark.parametrize(
    ("offset", "first"), [("first", 0), ("offset=1", 1), ("timestamp=1", 0), ("last", 2)]
)
def test_a_subscriber_starts_at_its_offset(client, stream, offset, first):
    messages = client.subscribe(stream, x_stream_offset=offset, **READING).take(3 - first)
    assert bodies(messages) == numbered(3)[first:]
    assert messages[0].headers["x-stream-offset"] == str(first)


@pytest.mark.parametrize("offset", [None, "next"])
def test_by_default_it_starts_at_the_end(client, stream, offset):
    client.subscribe(stream, x_stream_offset=offset, **READING).send(stream, b"new", colour="red")
    message = client.message()
    assert (message.body, message.headers["colour"]) == (b"new", "red")


def test_an_ack_makes_room_for_more(client, stream):
    client.subscribe(stream, x_stream_offset="first", ack="client", prefetch_count=1)
    for body in numbered(3):
        message = client.message()
        assert message.body == body
        client.settle(message)


@pytest.mark.parametrize(("unfiltered", "plain"), [(None, []), ("true", numbered(3))])
def test_filters(client, stream, unfiltered, plain):
    for colour in ("red", "green", "blue"):
        client.send(stream, colour.encode(), x_stream_filter_value=colour)
    filters = {"x_stream_filter": "red,blue", "x_stream_match_unfiltered": unfiltered}
    client.subscribe(stream, x_stream_offset="first", **filters, **READING)
    assert bodies(client.take(len(plain) + 2)) == [*plain, b"red", b"blue"]


def test_a_stream_needs_a_prefetch_and_acknowledgements(log_in, broker, stream):
    title, text = log_in().refused("SUBSCRIBE", destination=stream, id="s", ack="client")
    assert title == "precondition_failed"
    assert "consumer prefetch count is not set for" in text
    title, _ = log_in().refused("SUBSCRIBE", destination=stream, id="s", prefetch_count=1)
    # RabbitMQ stumbles over its own refusal.
    assert title == "not_implemented" or (broker.is_rabbitmq and title == "Processing error")
