"""Work that grows with a client's queues, consumers or deliveries takes several turns, in order."""

import pytest
from pika.spec import Basic, Channel, Confirm, Queue, Tx

from tests.conformance.wire import method_frame, publish_frames
from tests.support.client_bench import Bench
from warrenmq.core.broker.work import COST_PER_TURN, QUEUE_COST
from warrenmq.protocols.amqp091.connection.reader import BYTES_PER_TURN

MANY = 3 * COST_PER_TURN
QUEUES = [f"q{number}" for number in range(3 * COST_PER_TURN // QUEUE_COST)]


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture
def client(bench):
    client = bench.connect()
    client.call(Queue.Declare(queue="work"))
    return client


def fanned_out(body):
    return publish_frames("", body, exchange="amq.fanout")


@pytest.mark.parametrize("mode", [Confirm.Select(), Tx.Select()], ids=["confirms", "transaction"])
def test_a_wide_fanout_keeps_order_and_lets_others_by(bench, client, mode):
    other = bench.connect()
    other.call(Confirm.Select())
    for queue in QUEUES:
        client.call(Queue.Declare(queue=queue))
        client.call(Queue.Bind(queue=queue, exchange="amq.fanout"))
    client.call(mode)
    last = QUEUES[-1]
    data = fanned_out(b"1") + fanned_out(b"2") + publish_frames(last, b"3") + fanned_out(b"4")
    if isinstance(mode, Tx.Select):
        data += method_frame(Tx.Commit())
    client.connection.received(data + method_frame(Queue.Declare(queue=last)))
    other.connection.received(publish_frames("work"))
    writes = other.writes
    bench.clock.run(0, until=lambda: other.writes > writes)
    assert bench.queues.status_of(bench.catalog.queues["/", last].id).ready == 0

    *answers, declared = client.methods()
    assert answers[-1].NAME == "Tx.CommitOk" or answers[-1].delivery_tag == 4
    assert declared.message_count == 4
    assert client.drain(last) == [b"1", b"2", b"3", b"4"]
    assert client.drain(QUEUES[0]) == [b"1", b"2", b"4"]


@pytest.mark.parametrize("acks", [0, MANY - 10])
def test_very_many_deliveries_are_settled_in_order(client, acks):
    bodies = [b"%d" % number for number in range(MANY)]
    client.feed(b"".join(publish_frames("work", body) for body in bodies))
    client.send(Basic.Consume(queue="work", consumer_tag=""))
    assert len(client.methods()) == 1 + MANY
    client.send(*[Basic.Ack(acks, True)] * bool(acks), Channel.Close(200, "", 0, 0), Channel.Open())
    assert client.names() == ["Channel.CloseOk", "Channel.OpenOk"]
    assert client.drain("work") == bodies[acks:]


def test_very_many_consumers_and_exclusive_queues_end_with_their_connection(bench, client):
    owner = bench.connect()
    for queue in QUEUES:
        owner.call(Queue.Declare(queue=queue, exclusive=True))
    owner.send(*[Basic.Consume(queue="work", consumer_tag=tag, no_ack=True) for tag in QUEUES])
    owner.close()
    client.connection.received(publish_frames("work", b"for the living"))
    assert client.call(Queue.Declare(queue="work")).message_count <= 1
    assert list(bench.catalog.queues) == [("/", "work")]
    assert client.call(Queue.Declare(queue="work")).consumer_count == 0
    assert client.drain("work") == [b"for the living"]


def test_consumers_keep_their_turns_while_others_come_and_go(client):
    for tag in "abcde":
        client.call(Basic.Consume(queue="work", consumer_tag=tag, no_ack=True))
    for tag in "bd":
        client.call(Basic.Cancel(tag))
    for _ in range(20):
        client.call(Basic.Consume(queue="work", consumer_tag="brief", no_ack=True))
        client.call(Basic.Cancel("brief"))
    client.feed(publish_frames("work") * 7)
    assert "".join(delivery.consumer_tag for delivery in client.methods()) == "aceacea"


def test_a_read_full_of_methods_takes_several_turns(client):
    client.connection.received(method_frame(Basic.Qos()) * 2_000)
    assert not client.is_read
    assert len(client.methods()) == 2_000 and client.is_read


def test_a_stream_of_long_reads_leaves_turns_for_the_disk_and_for_others(client):
    stream, size = publish_frames("work", bytes(50_000)) * 50, BYTES_PER_TURN // 4
    for at in range(0, BYTES_PER_TURN, size):
        assert client.is_read
        client.connection.received(stream[at : at + size])
    assert not client.is_read
    client.offer(stream[BYTES_PER_TURN:])
    assert client.call(Queue.Declare(queue="work")).message_count == 50
