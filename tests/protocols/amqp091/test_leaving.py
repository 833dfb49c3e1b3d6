"""A client that hangs or dies gives back what it held, whatever it was in the middle of."""

import pytest
from pika.spec import Basic, BasicProperties, Channel, Connection, Queue, Tx

from tests.conformance.wire import HEARTBEAT, frame, publish_frames
from tests.support.client_bench import Bench
from warrenmq.protocols.amqp091.channel.channel import CLOSE_PATIENCE_MS
from warrenmq.protocols.amqp091.connection.lifecycle import CLOSE_OK_WAIT_MS

BEAT = frame(HEARTBEAT, 0, b"")
CLOSE = Connection.Close(200, "bye", 0, 0)


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture
def holder(bench):
    """Has an exclusive queue and a delivery, and a heartbeat of one second."""
    client = bench.connect(heartbeat=1)
    client.call(Queue.Declare(queue="own", exclusive=True))
    client.call(Queue.Declare(queue="work"))
    client.feed(publish_frames("work", b"job"))
    client.call(Basic.Get(queue="work"))
    return client


def assert_all_is_given_back(bench):
    assert bench.connect().drain("work") == [b"job"]
    assert ("/", "own") not in bench.catalog.queues


def test_a_hung_client_with_too_much_unread_misses_its_heartbeats(bench, holder, caplog):
    holder.hang()
    holder.offer(publish_frames("nowhere", bytes(120_000), mandatory=True) * 400)
    assert not holder.is_read
    bench.clock.run(3_000)
    assert holder.is_closed and "missed heartbeats" in caplog.text
    assert_all_is_given_back(bench)


def test_a_consumer_that_does_not_read_lives_as_long_as_its_heartbeats_come(bench, holder):
    holder.call(Basic.Consume(queue="work", consumer_tag=""))
    holder.hang()
    bench.connect().offer(publish_frames("work", bytes(120_000)) * 20)
    for _ in range(10):
        holder.offer(BEAT)
        bench.clock.run(1_000)
    assert not holder.is_closed
    bench.clock.run(2_000)
    assert holder.is_closed


def test_a_blocked_client_that_holds_deliveries_must_keep_up_its_heartbeats(bench, holder):
    bench.service.set_blocked("low on memory")
    holder.offer(publish_frames("nowhere"))
    for _ in range(10):
        holder.offer(BEAT)
        bench.clock.run(1_000)
    assert not holder.is_closed
    bench.clock.run(2_000)
    assert holder.is_closed
    assert_all_is_given_back(bench)


def test_a_socket_that_is_not_read_is_written_to_so_that_its_end_shows(bench):
    client = bench.connect(heartbeat=0)
    bench.store.slow = True
    client.send(Queue.Declare(queue="new"))
    client.offer(publish_frames("new", bytes(100_000)) * 20)
    bench.clock.run(3_000)
    assert not client.is_read and len(client.frames()) >= 2


@pytest.mark.parametrize(
    "method",
    [
        Tx.Commit(),
        Queue.Purge(queue="slow"),
        Queue.Delete(queue="slow"),
        Basic.Get(queue="slow"),
    ],
    ids=lambda method: method.NAME,
)
@pytest.mark.parametrize("frames_behind", [0, 1])
def test_a_client_that_dies_in_a_method_that_waits(bench, holder, method, frames_behind):
    holder.call(Queue.Declare(queue="slow", durable=True))
    bench.clock.run(100)
    bench.disk.hang()
    persistent = publish_frames("slow", properties=BasicProperties(delivery_mode=2))
    holder.feed(persistent)
    holder.call(Tx.Select())
    holder.feed(persistent)
    holder.send(method, *[Basic.Qos()] * frames_behind)
    assert holder.names() == []
    holder.close()
    bench.clock.run(2 * CLOSE_PATIENCE_MS * frames_behind)
    assert not bench.service.connections
    assert_all_is_given_back(bench)


def test_a_second_close_is_answered_and_the_socket_does_not_stay(bench, holder):
    holder.call(CLOSE, 0)
    assert not bench.service.connections
    holder.send(Channel.Open(), channel=2)
    holder.call(CLOSE, 0)
    bench.clock.run(CLOSE_OK_WAIT_MS)
    assert holder.is_closed
