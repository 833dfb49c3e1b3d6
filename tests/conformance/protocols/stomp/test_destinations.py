"""Each form of destination, the queues that they call for, and who may use them."""

import pytest

from tests.support.brokers import VHOST
from tests.support.messaging import (
    await_message,
    drain,
    eventually,
    publish,
    queue_exists,
    unique,
)


def declares(channel, queue, **expected):
    """A declaration fails unless it describes the queue as it is."""
    return channel.queue_declare(queue, **expected).method.queue == queue


def test_a_queue_is_declared_durable_by_the_first_send(client, channel, name):
    client.send(f"/queue/{name}", b"one")
    client.send(name, b"two")
    assert declares(channel, name, durable=True)
    messages = client.subscribe(f"/queue/{name}").take(2)
    assert [message.body for message in messages] == [b"one", b"two"]
    assert messages[0].headers["destination"] == f"/queue/{name}"


def test_headers_are_a_new_queues_arguments(client, channel, name):
    arguments = {
        "x-max-length": 2,
        "x-max-length-bytes": 1000,
        "x-max-priority": 5,
        "x-message-ttl": 600_000,
        "x-expires": 700_000,
        "x-dead-letter-exchange": "amq.direct",
        "x-dead-letter-routing-key": "dead",
    }
    client.send(f"/queue/{name}", b"one", **arguments)
    # This connection need not repeat them.
    client.send(f"/queue/{name}", b"two", b"three")
    assert declares(channel, name, durable=True, arguments=arguments)
    assert drain(channel, name) == [b"two", b"three"]


def test_a_quorum_queue(client, channel, name):
    client.subscribe(f"/queue/{name}", ack="client", x_queue_type="quorum")
    client.send(f"/queue/{name}", b"one")
    client.settle(client.message(), "NACK")
    assert client.message().headers["x-delivery-count"] == "1"
    assert declares(channel, name, durable=True, arguments={"x-queue-type": "quorum"})


def test_a_queue_that_is_not_durable_ends_with_its_connection(client, connection, name):
    client.send(f"/queue/{name}", b"one", durable="false")
    client.disconnect()
    eventually(lambda: not queue_exists(connection, name), "the queue to go")


def test_a_queue_that_differs_ends_the_connection(client, new_queue):
    queue = new_queue({"x-max-length": 5})
    title, text = client.refused("SUBSCRIBE", destination=f"/queue/{queue}", id="s")
    assert title == "precondition_failed"
    assert text.startswith("PRECONDITION_FAILED - inequivalent arg 'x-max-length'")
    assert client.is_closed()


def test_an_existing_queue_is_not_declared(client, connection, name):
    client.send(f"/amq/queue/{name}", b"dropped")
    assert not queue_exists(connection, name)
    assert client.refused("SUBSCRIBE", destination=f"/amq/queue/{name}", id="s") == (
        "not_found",
        f"NOT_FOUND - no queue '{name}' in vhost '{VHOST}'",
    )
    assert client.is_closed()


def test_each_subscriber_of_a_topic_gets_what_matches(log_in, name):
    everything = log_in().subscribe(f"/topic/{name}.#")
    some = log_in().subscribe(f"/topic/{name}.*.b")
    sender = log_in()
    sender.send(f"/topic/{name}.a", b"one")
    sender.send(f"/topic/{name}.x%2Fy.b", b"two")
    assert [message.body for message in everything.take(2)] == [b"one", b"two"]
    assert some.message().headers["destination"] == f"/topic/{name}.x%2Fy.b"


@pytest.mark.parametrize("prefix", ["/topic", "/exchange/amq.direct"])
def test_a_subscriptions_own_queue_goes_with_it(client, connection, name, prefix):
    client.subscribe(f"{prefix}/{name}", x_queue_name=name, exclusive="false")
    assert queue_exists(connection, name)
    client.call("UNSUBSCRIBE", id="s")
    eventually(lambda: not queue_exists(connection, name), "the queue to go")


def test_exchanges(client, channel, new_exchange):
    fanout, direct = new_exchange("fanout"), new_exchange("direct")
    client.subscribe(f"/exchange/{fanout}", id="all").subscribe(f"/exchange/{direct}/é", id="one")
    client.send(f"/exchange/{fanout}", b"one")
    assert client.message().headers["destination"] == f"/exchange/{fanout}"
    publish(channel, "é", b"two", exchange=direct)
    assert client.message().headers["destination"] == f"/exchange/{direct}/%C3%A9"


@pytest.mark.parametrize("command", ["SEND", "SUBSCRIBE"])
def test_a_missing_exchange_ends_the_connection(client, name, command):
    assert client.refused(command, destination=f"/exchange/{name}/key") == (
        "not_found",
        f"NOT_FOUND - no exchange '{name}' in vhost '{VHOST}'",
    )
    assert client.is_closed()


def test_a_durable_subscription_keeps_messages_until_it_is_ended(log_in, connection, channel):
    durable = {"id": "news reader", "durable": "true", "auto_delete": "false"}
    queue = "stomp-subscription-b6dhI0JFyGID0o5jR-TERg"
    log_in().subscribe("/topic/durable.news", **durable).disconnect()
    log_in().send("/topic/durable.news", b"meanwhile", persistent="true")
    assert declares(channel, queue, durable=True)
    client = log_in().subscribe("/topic/durable.news", **durable)
    assert client.message().body == b"meanwhile"
    client.call("UNSUBSCRIBE", id="news reader")
    assert queue_exists(connection, queue)
    client.subscribe("/topic/durable.news", **durable).call("UNSUBSCRIBE", **durable)
    assert not queue_exists(connection, queue)


def test_replies_come_through_a_temporary_queue(log_in, connection, channel, destination, queue):
    asker, answerer = log_in(), log_in()
    asker.send(destination, b"first", b"second", reply_to="/temp-queue/answers")
    reply_queue = await_message(channel, queue).properties.reply_to
    publish(channel, reply_queue, b"by AMQP")
    request = answerer.subscribe(destination).message()
    assert request.headers["reply-to"] == f"/reply-queue/{reply_queue}"
    answerer.send(request.headers["reply-to"], b"by STOMP")
    replies = asker.take(2)
    assert [reply.body for reply in replies] == [b"by AMQP", b"by STOMP"]
    assert replies[0].headers["subscription"] == "/temp-queue/answers"
    asker.disconnect()
    eventually(lambda: not queue_exists(connection, reply_queue), "the queue to go")


def test_direct_replies(log_in, destination):
    asker, answerer = log_in(), log_in().subscribe(destination)
    asker.subscribe("/amq/queue/amq.rabbitmq.reply-to", id="replies")
    asker.send(destination, b"question", reply_to="amq.rabbitmq.reply-to")
    answerer.write("SEND", b"answer", destination=answerer.message().headers["reply-to"])
    reply = asker.message()
    assert (reply.body, reply.headers["subscription"]) == (b"answer", "replies")


def test_wrong_destinations_are_refused_and_the_connection_goes_on(client):
    kinds = "/temp-queue, /exchange, /topic, /queue, /amq/queue, /reply-queue/"
    refusals = {
        None: ("Missing destination", "\"SEND\" must include a 'destination' header\n"),
        "": ("Invalid destination", "Destination cannot be blank"),
        "/queue/": ("Invalid destination", "'/' is not a valid queue destination\n"),
        "/queue": ("Invalid destination", "'' is not a valid queue destination\n"),
        "/topic/a/b": ("Invalid destination", "'/a/b' is not a valid topic destination\n"),
        "/exchange//a": ("Invalid destination", "'//a' is not a valid exchange destination\n"),
        "/amq/queue/a/b": ("Invalid destination", "'/a/b' is not a valid amqqueue destination\n"),
        "/temp-queue/a": (
            "Invalid destination",
            "'/temp-queue/a' is not a valid destination for 'SEND'\n",
        ),
        "/other/a": (
            "Unknown destination",
            f"'/other/a' is not a valid destination.\nValid destination types are: {kinds}.\n",
        ),
    }
    assert {text: client.refused("SEND", destination=text) for text in refusals} == refusals
    client.round_trip()


def test_permissions(log_in, new_user, destination, queue):
    user = new_user(configure="^$", write="^$", read="^$")
    refused = f"in vhost '{VHOST}' refused for user '{user['login']}'"
    assert log_in(**user).refused("SEND", destination=destination) == (
        "access_refused",
        f"ACCESS_REFUSED - write access to exchange 'amq.default' {refused}",
    )
    assert log_in(**user).refused("SUBSCRIBE", destination=destination) == (
        "access_refused",
        f"ACCESS_REFUSED - read access to queue '{queue}' {refused}",
    )


def test_topic_permissions(log_in, broker, new_user):
    user, own = new_user(), unique("own")
    path = f"topic-permissions/{VHOST}/{user['login']}"
    broker.api.put(path, exchange="amq.topic", write=f"^{own}", read=f"^{own}")
    client = log_in(**user).subscribe(f"/topic/{own}.#")
    client.send(f"/topic/{own}.a", b"allowed")
    assert client.message().body == b"allowed"
    for command, right in (("SEND", "write"), ("SUBSCRIBE", "read")):
        title, text = log_in(**user).refused(command, destination="/topic/other")
        assert title == "access_refused"
        assert f"{right} access to topic 'other' in exchange 'amq.topic'" in text
