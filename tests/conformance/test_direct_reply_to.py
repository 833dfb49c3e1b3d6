import pytest
from pika.exceptions import UnroutableError
from pika.spec import Basic

from tests.support.messaging import (
    Consumer,
    await_message,
    channel_error,
    eventually,
    publish,
    queue_exists,
    status,
)

REPLY_TO = "amq.rabbitmq.reply-to"


@pytest.fixture
def server(connect):
    return connect(at_home=True).channel()


def request(channel, server, queue):
    """Send a request, and return the reply address that the server sees."""
    publish(channel, queue, b"question", reply_to=REPLY_TO)
    return await_message(server, queue).properties.reply_to


def test_replies_reach_the_channel_that_asked(connection, server, queue):
    clients = [Consumer(connection.channel(), REPLY_TO, auto_ack=True) for _ in range(2)]
    addresses = [request(client.channel, server, queue) for client in clients]
    for address in addresses:
        assert address.startswith(f"{REPLY_TO}.")
        publish(server, address, b"first", b"second", correlation_id=address[-100:])
    for client, address in zip(clients, addresses, strict=True):
        first, second = client.take(2)
        assert (first.body, second.body) == (b"first", b"second")
        assert first.properties.correlation_id == address[-100:]
        assert (first.method.exchange, first.method.routing_key) == ("", address)


def test_a_reply_is_confirmed(channel, server, queue):
    client = Consumer(channel, REPLY_TO, auto_ack=True)
    server.confirm_delivery()
    publish(server, request(channel, server, queue), b"answer")
    assert client.next().body == b"answer"


@pytest.mark.parametrize("passive", [True, False])
def test_the_pseudo_queue_can_be_declared(channel, passive):
    reply = channel.queue_declare(REPLY_TO, passive=passive).method
    assert (reply.queue, reply.message_count, reply.consumer_count) == (REPLY_TO, 0, 1)


def test_a_server_can_see_whether_the_client_still_waits(channel, server, queue):
    client = Consumer(channel, REPLY_TO, auto_ack=True)
    address = request(channel, server, queue)
    assert status(server, address).consumer_count == 1
    client.cancel()
    eventually(lambda: not queue_exists(server.connection, address), "the address to lapse")


def test_a_reply_to_a_client_that_left_is_dropped(channel, server, queue):
    Consumer(channel, REPLY_TO, auto_ack=True)
    address = request(channel, server, queue)
    connection = channel.connection
    channel.close()
    successor = Consumer(connection.channel(), REPLY_TO, auto_ack=True)
    server.confirm_delivery()
    publish(server, address, b"late")
    successor.expect_nothing()


def test_a_made_up_address_is_unroutable(channel):
    with pytest.raises(UnroutableError):
        publish(channel, f"{REPLY_TO}.nonsense", b"", mandatory=True)


def test_the_consumer_cannot_acknowledge(channel):
    with channel_error(406, "PRECONDITION_FAILED - reply consumer cannot acknowledge"):
        Consumer(channel, REPLY_TO)


def test_one_reply_consumer_to_a_channel(wire):
    wire.call(Basic.Consume(queue=REPLY_TO, no_ack=True))
    wire.send(Basic.Consume(queue=REPLY_TO, no_ack=True))
    assert wire.channel_error() == (406, "PRECONDITION_FAILED - reply consumer already set")


def test_a_request_needs_a_reply_consumer(channel, queue):
    with channel_error(406, "PRECONDITION_FAILED - fast reply consumer does not exist"):
        publish(channel, queue, b"", reply_to=REPLY_TO)
