"""Each way in which WarrenMQ differs on purpose, with what RabbitMQ does instead."""

import pytest

from tests.support.messaging import await_depth, bodies, drain, publish, queue_exists


def test_an_error_names_the_receipt_of_its_frame(client, broker):
    client.write("SEND", receipt="mine")
    assert client.read().headers.get("receipt-id") == (None if broker.is_rabbitmq else "mine")


def test_a_malformed_frame_is_told_what_is_wrong(client, broker):
    client.socket.sendall(b"SEND\nno colon\n\n\0")
    answer = client.read()
    told = ("Malformed frame", "The header 'no colon' has no colon.")
    assert (answer and answer.error) == (None if broker.is_rabbitmq else told)


def test_a_refused_message_is_told_why(client, broker, new_queue):
    queue = new_queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    client.write("SEND", destination=f"/amq/queue/{queue}", receipt="never")
    answer = client.read()
    if broker.is_rabbitmq:
        assert answer is None
    else:
        assert (answer.error[0], answer.headers["receipt-id"]) == ("precondition_failed", "never")


def test_a_refused_login_ends_the_connection(dial, broker):
    client = dial()
    assert client.log_in(passcode="wrong").command == "ERROR"
    assert client.open() if broker.is_rabbitmq else client.is_closed()


@pytest.mark.parametrize(
    ("command", "header"),
    [("SEND", "priority"), ("SUBSCRIBE", "ack"), ("SUBSCRIBE", "prefetch-count")],
)
def test_a_wrong_value_is_named(client, broker, destination, command, header):
    title, text = client.refused(command, destination=destination, **{header: "high"})
    assert title == ("Processing error" if broker.is_rabbitmq else "Invalid header")
    assert (f"'{header}' must be" in text) != broker.is_rabbitmq
    client.round_trip()


def test_an_unknown_stream_offset_is_refused(client, broker, destination):
    client.write("SUBSCRIBE", destination=destination, x_stream_offset="5", receipt="r")
    assert client.read().command == ("RECEIPT" if broker.is_rabbitmq else "ERROR")


def test_a_cumulative_ack_leaves_other_subscriptions_alone(client, broker, new_queue, channel):
    first, second = new_queue(), new_queue()
    for queue in (first, second):
        publish(channel, queue, b"one")
        message = client.subscribe(f"/amq/queue/{queue}", id=queue, ack="client").message()
    client.settle(message)
    client.disconnect()
    assert drain(channel, first) == ([] if broker.is_rabbitmq else [b"one"])


def test_unsubscribing_requeues_what_is_unacknowledged(client, broker, destination, channel, queue):
    client.subscribe(destination, ack="client").send(destination, b"one")
    message = client.message()
    client.call("UNSUBSCRIBE", id="s")
    assert client.refused("ACK", id=message.headers["ack"])[0] == "Subscription not found"
    await_depth(channel, queue, 0 if broker.is_rabbitmq else 1)


def test_an_ack_from_another_session_settles_nothing(log_in, broker, destination):
    earlier = log_in().subscribe(destination, ack="client")
    earlier.send(destination, b"one")
    stale = earlier.message().headers["ack"]
    earlier.disconnect()
    client = log_in().subscribe(destination, ack="client")
    client.message()
    client.write("ACK", id=stale, receipt="r")
    assert client.read().command == ("RECEIPT" if broker.is_rabbitmq else "ERROR")


def test_a_deleted_queue_is_declared_again(client, broker, name, connection, channel):
    client.send(f"/queue/{name}", b"one")
    channel.queue_delete(name)
    client.send(f"/queue/{name}", b"two")
    assert queue_exists(connection, name) != broker.is_rabbitmq


def test_a_second_begin_loses_nothing(client, broker, destination):
    client.subscribe(destination).call("BEGIN", transaction="t")
    client.write("SEND", b"first", destination=destination, transaction="t")
    client.write("BEGIN", transaction="t", receipt="r")
    assert client.read().command == ("RECEIPT" if broker.is_rabbitmq else "ERROR")
    client.write("SEND", b"second", destination=destination, transaction="t")
    client.call("COMMIT", transaction="t")
    assert bodies(client.take(1)) == [b"second" if broker.is_rabbitmq else b"first"]


def test_the_receipt_of_a_commit_means_that_its_messages_are_confirmed(client, broker, new_queue):
    queue = new_queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    client.call("BEGIN", transaction="t")
    client.write("SEND", destination=f"/amq/queue/{queue}", transaction="t")
    client.write("COMMIT", transaction="t", receipt="r")
    assert client.read().command == ("RECEIPT" if broker.is_rabbitmq else "ERROR")


def test_a_publishers_header_cannot_break_or_forge_a_frame(
    client, broker, destination, channel, queue
):
    publish(channel, queue, b"one", headers={"cut": "a\0b", "user-id": "boss"})
    headers = client.subscribe(destination).message().headers
    assert ("cut" in headers, "user-id" in headers) == (broker.is_rabbitmq, broker.is_rabbitmq)
