"""Publishing, getting, and moving dead letters back."""

import pika
import pytest

from tests.support.http_api import eventually

DIES = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


def test_properties_reach_an_amqp_client_and_come_back(api, vhost, channel):
    channel.queue_declare("q")
    given = {"delivery_mode": 2, "timestamp": 7, "type": "é", "headers": {"a": [1, {"b": True}]}}
    api.publish(vhost, "q", "hello", **given)
    _, properties, body = channel.basic_get("q", auto_ack=True)
    assert (body, properties) == (b"hello", pika.BasicProperties(**given))

    channel.confirm_delivery()
    channel.basic_publish("", "q", b"\xff", properties)
    (message,) = api.take(vhost, "q")
    assert message["properties"] == given
    assert (message["payload"], message["payload_encoding"]) == ("/w==", "base64")


def test_a_peek_leaves_messages_in_their_order(api, vhost):
    api.put(f"queues/{vhost}/q")
    for payload in "abc":
        api.publish(vhost, "q", payload)
    assert len(api.take(vhost, "q", "ack_requeue_true", count=2)) == 2
    taken = [(each["payload"], each["redelivered"]) for each in api.take(vhost, "q")]
    assert taken == [("a", True), ("b", True), ("c", False)]
    assert api.take(vhost, "q") == []


def test_dead_letters_go_back_to_where_each_died(api, shared, vhost):
    api.put(f"queues/{vhost}/dead", node=shared[1].name)
    for name in ("first", "second", "gone"):
        api.put(f"queues/{vhost}/{name}", arguments=DIES)
        api.publish(vhost, name, f"from {name}")
        api.take(vhost, name, "reject_requeue_false")
    eventually(lambda: api.get(f"queues/{vhost}/dead")["messages"] == 3)
    api.publish(vhost, "dead", "never died", headers={"x-death": [5]})
    api.call("DELETE", f"queues/{vhost}/gone")

    report = api.post(f"queues/{vhost}/dead/replay")
    assert (report["moved"], report["skipped"]) == (2, 2)
    for name in ("first", "second"):
        (message,) = api.take(vhost, name)
        assert (message["payload"], message["routing_key"]) == (f"from {name}", name)
    assert api.payloads(vhost, "dead") == ["from gone", "never died"]


def test_a_dead_letter_that_is_not_confirmed_stays(api, vhost):
    api.put(f"queues/{vhost}/dead")
    api.put(
        f"queues/{vhost}/q", arguments=DIES | {"x-max-length": 1, "x-overflow": "reject-publish"}
    )
    api.publish(vhost, "q", "old")
    api.take(vhost, "q", "reject_requeue_false")
    eventually(lambda: api.get(f"queues/{vhost}/dead")["messages"] == 1)
    api.publish(vhost, "q", "fills the queue")
    report = api.post(f"queues/{vhost}/dead/replay")
    assert report["moved"] == 0 and "refused" in report["reason"]
    assert api.payloads(vhost, "dead") == ["old"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"payload": None}, "payload"),
        ({"payload": "*", "payload_encoding": "base64"}, "Base64"),
        ({"routing_key": "k" * 256}, "routing key"),
        ({"properties": {"priority": 256}}, "priority"),
        ({"properties": {"type": ["x"]}}, "type"),
        ({"properties": {"expiration": "soon"}}, "expiration"),
        ({"properties": {"user_id": "someone"}}, "user_id"),
        ({"properties": {"headers": {"n": 2**63}}}, "does not fit"),
    ],
)
def test_a_bad_message_is_refused_with_its_cause(api, change, reason):
    message = {"routing_key": "q", "payload": "x", "payload_encoding": "string"}
    reply = api.send("POST", "exchanges/%2F/amq.default/publish", message | change)
    assert reply.status_code == 400 and reason in reply.json()["reason"]


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"\xff", b'{"a":' * 100_000, b'{"durable": "x"}'], ids=len
)
def test_a_malformed_body_is_a_bad_request(api, body):
    assert api.send("PUT", "queues/%2F/never", data=body).status_code == 400


def test_a_body_is_bounded_whether_or_not_its_length_is_announced(api):
    spaces = b" " * (1024 * 1024 + 1)
    for body in (spaces, iter([spaces])):
        assert api.send("PUT", "queues/%2F/never", data=body).status_code == 413


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"payload": "x" * 2_000_000, "properties": {"headers": {"h": "x" * 130_000}}}, 200),
        ({"properties": {"headers": {"h": "x" * 131_072}}}, 400),
        ({"properties": {"headers": {"h": [0] * 600_000}}}, 413),
        ({"payload": [0] * 600_000}, 413),
    ],
)
def test_only_the_payload_may_be_large(api, vhost, change, status):
    message = {"routing_key": "q", "payload": "x", "payload_encoding": "string"}
    reply = api.send("POST", f"exchanges/{vhost}/amq.default/publish", message | change)
    assert reply.status_code == status, reply.text


def test_dead_letters_that_their_target_refuses_are_counted(api, vhost):
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    api.put(f"queues/{vhost}/dead", arguments=full)
    patient = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    arguments = DIES | patient | {"x-queue-type": "quorum"}
    api.put(f"queues/{vhost}/q", durable=True, arguments=arguments)
    api.publish(vhost, "q", "doomed")
    api.take(vhost, "q", "reject_requeue_false")
    eventually(lambda: api.get(f"queues/{vhost}/q")["messages_dlx"] == 1)
    (_, row) = api.get(f"queues/{vhost}")
    assert (row["messages"], row["messages_ready"]) == (1, 0)
    assert api.get(f"vhosts/{vhost}")["messages"] == 1
