"""The three modes of acknowledgement, prefetch, the end of a subscription, and transactions."""

import pytest

from tests.support.messaging import await_depth, await_message, bodies, drain, numbered, publish


@pytest.fixture
def filled(channel, queue, destination):
    publish(channel, queue, *numbered(5))
    return destination


def left_in(channel, queue, count):
    await_depth(channel, queue, count)
    return drain(channel, queue)


def test_auto_needs_no_ack(client, filled, channel, queue):
    assert bodies(client.subscribe(filled).take(5)) == numbered(5)
    client.disconnect()
    assert drain(channel, queue) == []


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_client_acknowledges_all_up_to_a_message(log_in, filled, channel, queue, version):
    client = log_in(accept_version=version).subscribe(filled, ack="client")
    client.settle(client.take(5)[2])
    client.disconnect()
    assert left_in(channel, queue, 2) == [b"3", b"4"]


def test_client_individual_acknowledges_one(client, filled, channel, queue):
    client.settle(client.subscribe(filled, ack="client-individual").take(5)[2])
    client.socket.close()
    assert left_in(channel, queue, 4) == [b"0", b"1", b"3", b"4"]


def test_nack_requeues_unless_it_is_told_not_to(
    client, new_queue, to_graveyard, graveyard, channel
):
    destination = f"/amq/queue/{new_queue(to_graveyard)}"
    client.subscribe(destination, ack="client-individual").send(destination, b"one")
    client.settle(client.message(), "NACK")
    again = client.message()
    assert again.headers["redelivered"] == "true"
    client.settle(again, "NACK", requeue="false")
    assert await_message(channel, graveyard).body == b"one"


def test_prefetch_limits_what_is_unacknowledged(client, filled, channel, queue):
    first, _ = client.subscribe(filled, ack="client-individual", prefetch_count=2).take(2)
    await_depth(channel, queue, 3)
    client.settle(first)
    assert client.message().body == b"2"
    await_depth(channel, queue, 2)


def test_a_prefetch_also_holds_for_later_subscriptions(client, new_queue, filled, channel, queue):
    client.subscribe(f"/amq/queue/{new_queue()}", id="first", prefetch_count=1)
    client.subscribe(filled, ack="client").message()
    await_depth(channel, queue, 4)


def test_the_subscriber_of_higher_priority_is_served(log_in, destination):
    log_in().subscribe(destination)
    preferred = log_in().subscribe(destination, x_priority=5)
    preferred.send(destination, *numbered(4))
    assert bodies(preferred.take(4)) == numbered(4)


def test_unsubscribing_stops_deliveries(client, destination, channel, queue):
    client.subscribe(destination, id=None).call("UNSUBSCRIBE", destination=destination)
    client.send(destination, b"stays")
    assert drain(channel, queue) == [b"stays"]


def test_a_subscriber_is_told_when_its_queue_is_deleted(client, destination, channel, queue):
    client.subscribe(destination, id="gone")
    channel.queue_delete(queue)
    notice = client.read()
    assert notice.headers["subscription"] == "gone"
    assert notice.error == (
        "Server cancelled subscription",
        "The server has canceled a subscription.\n"
        "No more messages will be delivered for \"id='gone'\".\n",
    )
    client.round_trip()


def test_an_id_that_is_in_use_ends_the_connection(client, destination):
    assert client.subscribe(destination).refused("SUBSCRIBE", destination=destination, id="s") == (
        "Duplicated subscription identifier",
        "A subscription identified by 'T_s' already exists.",
    )
    assert client.is_closed()


def test_a_second_ack_ends_the_connection(client, filled):
    first = client.subscribe(filled, ack="client-individual").message()
    client.settle(first)
    assert client.refused("ACK", id=first.headers["ack"]) == (
        "precondition_failed",
        "PRECONDITION_FAILED - unknown delivery tag 1",
    )
    assert client.is_closed()


def test_wrong_frames_are_refused_and_the_connection_goes_on(client):
    assert client.refused("ACK") == ("Missing header", '"ACK" must include the "id" header\n')
    assert client.refused("NACK", id="x") == (
        "Invalid header",
        '"NACK" must include a valid "id" header\n',
    )
    assert client.refused("ACK", id="T_x@@y@@1") == (
        "Subscription not found",
        'Message with id "T_x@@y@@1" has no subscription',
    )
    assert client.refused("UNSUBSCRIBE") == (
        "Missing destination or id",
        "UNSUBSCRIBE must include a 'destination' or 'id' header",
    )
    assert client.refused("UNSUBSCRIBE", id="x") == (
        "No subscription found",
        "UNSUBSCRIBE must refer to an existing subscription.\n"
        "Subscription to \"id='x'\" not found.\n",
    )
    assert client.refused("UNSUBSCRIBE", id="/temp-queue/x") == (
        "Invalid id",
        "UNSUBSCRIBE 'id' may not start with /temp-queue/\n",
    )
    assert client.refused("SUBSCRIBE", destination="/topic/a", durable="true") == (
        "Missing Header",
        "Header 'id' is required for durable subscriptions",
    )
    assert client.refused("BEGIN") == (
        "Missing transaction",
        "\"BEGIN\" must include a 'transaction' header\n",
    )
    for command in ("COMMIT", "ABORT", "SEND"):
        assert client.refused(command, destination="/topic/a", transaction="x") == (
            "Bad transaction",
            'Invalid transaction identifier: "x"\n',
        )
    client.round_trip()


def test_each_transaction_publishes_at_its_commit(client, destination, channel, queue):
    for name in ("first", "second", "aborted", "open"):
        client.call("BEGIN", transaction=name)
        client.write("SEND", name.encode(), destination=destination, transaction=name)
    client.send(destination, b"outside")
    client.call("ABORT", transaction="aborted")
    client.call("COMMIT", transaction="second")
    client.call("COMMIT", transaction="first")
    client.disconnect()
    assert left_in(channel, queue, 3) == [b"outside", b"second", b"first"]


def test_a_send_in_a_transaction_is_routed_and_has_its_receipt_at_the_commit(client, name):
    client.call("BEGIN", transaction="t")
    client.write("SEND", b"one", destination=f"/topic/{name}", transaction="t", receipt="sent")
    client.subscribe(f"/topic/{name}").write("COMMIT", transaction="t")
    assert client.answer().headers == {"receipt-id": "sent"}
    assert client.message().body == b"one"


def test_an_ack_in_a_transaction_counts_only_if_that_commits(client, filled, channel, queue):
    messages = client.subscribe(filled, ack="client-individual").take(5)
    for name, message in zip(("committed", "aborted", "open", "again"), messages, strict=False):
        client.call("BEGIN", transaction=name)
        client.settle(message, transaction=name)
    client.call("COMMIT", transaction="committed")
    client.call("ABORT", transaction="aborted")
    client.call("ABORT", transaction="again")
    client.settle(messages[3])
    client.disconnect()
    assert left_in(channel, queue, 3) == [b"1", b"2", b"4"]
