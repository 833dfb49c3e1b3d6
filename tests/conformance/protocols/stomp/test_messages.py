"""A message's headers, in STOMP and as AMQP 0-9-1's properties."""

import pika

from tests.support.messaging import await_message, publish

HEADERS = {
    "content-type": "text/plain",
    "content-encoding": "gzip",
    "persistent": "true",
    "priority": "7",
    "correlation-id": "c:1",
    "reply-to": "/queue/answers",
    "expiration": "600000",
    "amqp-message-id": "m-1",
    "timestamp": "1700000000",
    "type": "order",
    "user-id": "guest",
    "app-id": "shop",
    "colour": "grün",
}
PROPERTIES = {
    "content_type": "text/plain",
    "content_encoding": "gzip",
    "delivery_mode": 2,
    "priority": 7,
    "correlation_id": "c:1",
    "reply_to": "/queue/answers",
    "expiration": "600000",
    "message_id": "m-1",
    "timestamp": 1700000000,
    "type": "order",
    "user_id": "guest",
    "app_id": "shop",
    "headers": {"colour": "grün"},
}


def test_headers_become_properties(client, destination, channel, queue):
    client.write("SEND", b"body", destination=destination, **HEADERS)
    assert await_message(channel, queue).properties == pika.BasicProperties(**PROPERTIES)


def test_the_frames_own_headers_are_kept_but_for_the_destination(
    client, destination, channel, queue
):
    client.send(destination, b"body", content_length=4, persistent="false")
    expected = pika.BasicProperties(headers={"receipt": "r0", "content-length": "4"})
    assert await_message(channel, queue).properties == expected


def test_properties_become_headers(client, destination, channel, queue):
    publish(channel, queue, b"body", **PROPERTIES)
    message_id = f"T_s@@{client.connected.headers['session']}@@1"
    assert client.subscribe(destination, ack="client").message().headers == HEADERS | {
        "subscription": "s",
        "destination": f"/queue/{queue}",
        "message-id": message_id,
        "ack": message_id,
        "redelivered": "false",
        "content-length": "4",
    }


def test_only_strings_and_integers_of_a_table_are_shown(log_in, destination, channel, queue):
    table = {"int": -5, "long": 2**40, "flag": True, "list": ["a"], "content-length": "1"}
    publish(channel, queue, b"body", headers=table, delivery_mode=1, reply_to="answers")
    client = log_in(accept_version="1.1").subscribe(destination, id=None, ack="client")
    assert client.message().headers == {
        "destination": f"/queue/{queue}",
        "message-id": f"Q_{destination}@@{client.connected.headers['session']}@@1",
        "redelivered": "false",
        "int": "-5",
        "long": str(2**40),
        "persistent": "1",
        "reply-to": "/reply-queue/answers",
        "content-length": "4",
    }


def test_a_message_id_may_not_be_sent(client, destination):
    assert client.refused("SEND", destination=destination, message_id="mine") == (
        "Invalid header",
        "'message-id' is not allowed on 'SEND'.\n",
    )
    client.round_trip()


def test_another_users_id_ends_the_connection(client, destination):
    assert client.refused("SEND", destination=destination, user_id="boss") == (
        "precondition_failed",
        "PRECONDITION_FAILED - user_id property set to 'boss' but authenticated user was 'guest'",
    )
    assert client.is_closed()


def test_each_send_gets_its_receipt_once(client, new_exchange, new_queue, channel):
    exchange = new_exchange("direct")
    for _ in range(3):
        new_queue(bound_to=exchange, key="three")
    for number in range(60):
        key = "three" if number % 2 else "nowhere"
        client.write("SEND", destination=f"/exchange/{exchange}/{key}", receipt=number)
    assert sorted(int(client.read().headers["receipt-id"]) for _ in range(60)) == list(range(60))
    client.round_trip()


def test_a_refused_message_gets_no_receipt(client, new_queue):
    queue = new_queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    client.write("SEND", destination=f"/amq/queue/{queue}", receipt="never")
    assert client.is_closed()
