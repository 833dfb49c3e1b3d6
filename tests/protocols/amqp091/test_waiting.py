"""What a connection does while the cluster is slow, cut off or short of memory."""

import pika.frame
import pytest
from pika.spec import Basic, Channel, Confirm, Connection, Exchange, Queue

from tests.conformance.wire import method_frame, publish_frames
from tests.support.client_bench import Bench
from warrenmq.protocols.amqp091.connection.channels import HELD_MAX_BYTES
from warrenmq.protocols.amqp091.connection.outbox import UNREAD_MAX_BYTES
from warrenmq.protocols.amqp091.listings import channel_rows, connection_row, consumer_rows

CLOSE = Connection.Close(200, "bye", 0, 0)


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture
def client(bench):
    client = bench.connect()
    client.call(Queue.Declare(queue="inbox"))
    return client


def test_a_slow_change_holds_back_its_own_channel_only(bench, client):
    client.call(Channel.Open(), 2)
    bench.store.slow = True
    client.send(Queue.Declare(queue="new"))
    client.feed(publish_frames("new", b"behind the declare"))
    client.send(Basic.Get(queue="new"), Channel.Close(200, "", 0, 0), Channel.Open(), Basic.Qos())
    client.call(Queue.Declare(queue="inbox"), 2)
    bench.store.catch_up()
    expected = ["Queue.DeclareOk", "Basic.GetOk", "Channel.CloseOk", "Channel.OpenOk"]
    assert client.names() == [*expected, "Basic.QosOk"]


def test_nothing_held_back_is_done_after_a_connection_error(bench, client):
    bench.store.slow = True
    client.send(Queue.Declare(queue="new"), Channel.Close(200, "", 0, 0))
    client.send(Basic.Qos(), Channel.Open(), Queue.Delete(queue="inbox"))
    bench.store.catch_up()
    assert client.names() == ["Queue.DeclareOk", "Channel.CloseOk", "Connection.Close"]
    assert ("/", "inbox") in bench.catalog.queues


def test_reading_stops_when_too_much_is_held_back(bench, client):
    bench.store.slow = True
    client.send(Queue.Declare(queue="new", nowait=True))
    sent = []
    while client.is_read:
        assert len(sent) * 10_000 < 2 * HELD_MAX_BYTES
        sent.append(b"%10000d" % len(sent))
        client.feed(publish_frames("new", sent[-1]))
    bench.store.catch_up()
    assert client.names() == [] and client.is_read
    assert client.drain("new") == sent


@pytest.mark.parametrize("is_clean", [True, False], ids=["closed", "vanished"])
def test_what_was_held_back_is_done_before_the_connection_ends(bench, client, is_clean):
    leaver = bench.connect()
    bench.store.slow = True
    leaver.send(Queue.Declare(queue="own", exclusive=True, nowait=True))
    leaver.feed(publish_frames("inbox", b"last words"))
    if is_clean:
        leaver.send(CLOSE, channel=0)
    else:
        leaver.close()
    assert leaver.names() == []
    bench.store.catch_up()
    assert leaver.names() == ["Connection.CloseOk"] * is_clean
    assert client.drain("inbox") == [b"last words"]
    assert ("/", "own") not in bench.catalog.queues


@pytest.mark.parametrize(
    ("last", "farewell"),
    [
        (method_frame(CLOSE, 0), "Connection.CloseOk"),
        (method_frame(Channel.Open()), "Connection.Close"),
    ],
    ids=["clean", "error"],
)
def test_an_exclusive_queue_is_gone_before_its_owner_hears_the_end(bench, client, last, farewell):
    client.call(Queue.Declare(queue="own", exclusive=True))
    bench.store.slow = True
    client.feed(last)
    assert client.names() == []
    bench.store.catch_up()
    assert client.names() == [farewell]
    assert ("/", "own") not in bench.catalog.queues


def test_an_owner_that_reconnects_at_once_waits_for_its_old_queue_to_go(bench, client):
    client.call(Queue.Declare(queue="own", exclusive=True))
    bench.store.slow = True
    client.close()
    successor = bench.connect()
    successor.send(Queue.Declare(queue="own", exclusive=True))
    bench.store.catch_up()
    assert successor.names() == ["Queue.DeclareOk"]


def test_an_exclusive_queue_is_deleted_once_changes_are_possible_again(bench, client):
    client.call(Queue.Declare(queue="own", exclusive=True))
    bench.store.reachable = False
    client.call(CLOSE, 0)
    bench.clock.run(10_000)
    assert ("/", "own") in bench.catalog.queues
    bench.store.reachable = True
    bench.clock.run(10_000)
    assert ("/", "own") not in bench.catalog.queues


@pytest.mark.parametrize(
    "declare", [Queue.Declare(queue="own", exclusive=True), Queue.Declare(queue="")]
)
def test_a_declaration_that_commits_after_its_timeout_leaves_no_orphan(bench, client, declare):
    bench.store.slow = True
    client.send(declare)
    bench.store.time_out()
    assert [m.reply_code for m in client.methods()] == [406]
    client.close()
    bench.clock.run(0)
    bench.store.catch_up()
    assert list(bench.catalog.queues) == [("/", "inbox")]


def test_a_node_that_is_cut_off_serves_what_it_knows_and_nacks_the_rest(bench, client):
    client.call(Queue.Bind(queue="inbox", exchange="amq.direct", routing_key="known"))
    client.call(Confirm.Select())
    bench.store.reachable = False
    client.call(Queue.Declare(queue="inbox"))
    client.call(Queue.Bind(queue="inbox", exchange="amq.direct", routing_key="known"))
    for key, answer in (("known", "Basic.Ack"), ("unknown", "Basic.Nack")):
        client.feed(publish_frames(key, exchange="amq.direct"))
        assert client.names() == [answer]
    client.send(Queue.Declare(queue="new"))
    (close,) = client.methods()
    assert (close.NAME, close.reply_text) == ("Channel.Close", "PRECONDITION_FAILED - no majority")


@pytest.mark.parametrize(
    "method",
    [
        Queue.Delete(queue="unheard-of"),
        Exchange.Delete(exchange="unheard-of"),
        Queue.Unbind(queue="inbox", exchange="amq.direct", routing_key="unheard-of"),
    ],
    ids=lambda method: method.NAME,
)
def test_a_node_that_is_cut_off_does_not_claim_that_something_is_gone(bench, client, method):
    client.call(method)
    bench.store.reachable = False
    client.send(method)
    assert [m.reply_text for m in client.methods()] == ["PRECONDITION_FAILED - no majority"]


def test_an_alarm_stops_a_publisher_at_its_next_publish(bench, client):
    publisher = bench.connect(heartbeat=1)
    client.feed(publish_frames("inbox", b"before"))
    bench.service.set_blocked("low on memory")
    publisher.feed(method_frame(Basic.Qos()) + publish_frames("inbox", b"during") * 2)
    assert publisher.names() == ["Basic.QosOk", "Connection.Blocked"]
    assert connection_row(publisher.connection)["state"] == "blocked"
    assert client.drain("inbox") == [b"before"]

    bench.clock.run(60_000)
    heartbeats = publisher.frames()
    assert len(heartbeats) >= 60 and all(isinstance(f, pika.frame.Heartbeat) for f in heartbeats)
    bench.service.set_blocked(None)
    assert publisher.names() == ["Connection.Unblocked"] and publisher.is_read
    assert client.drain("inbox") == [b"during"] * 2


def test_a_consumer_that_does_not_read_is_passed_over(bench, client):
    stuck = bench.connect()
    stuck.call(Basic.Consume(queue="inbox", consumer_tag="stuck"))
    stuck.connection.set_stalled(True)
    client.feed(publish_frames("inbox", bytes(100_000)) * 30)
    early = len(stuck.methods())
    assert early < 15
    stuck.connection.set_stalled(False)
    assert early + len(stuck.methods()) == 30
    assert [row["messages_unacknowledged"] for row in consumer_rows(stuck.connection)] == [30]
    assert [row["message_stats"]["publish"] for row in channel_rows(client.connection)] == [30]


def test_a_client_that_asks_without_reading_is_no_longer_read(client):
    client.connection.set_stalled(True)
    returned = publish_frames("nowhere", bytes(100_000), mandatory=True)
    sent = 0
    while client.is_read:
        assert sent < 2 * UNREAD_MAX_BYTES
        client.feed(returned)
        client.frames()
        sent += len(returned)
    client.connection.set_stalled(False)
    assert client.names().count("Basic.Return") == sent // len(returned)
    assert client.is_read
