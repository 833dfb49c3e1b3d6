"""The node's budgets for what clients have not read, or have not finished sending."""

import itertools
import tracemalloc

import pytest
from pika.spec import Basic, BasicProperties, Channel, Confirm, Queue, Tx

from tests.conformance.wire import BODY, frame, header_frame, method_frame, publish_frames
from tests.support.client_bench import Bench
from warrenmq.core.broker.budget import PATIENCE_MS
from warrenmq.core.broker.intake import LARGE_BUDGET_BYTES, MEDIUM_BUDGET_BYTES
from warrenmq.core.broker.output import BUDGET_BYTES, READER_AFTER_BYTES
from warrenmq.core.broker.windows import WINDOWS_BYTES
from warrenmq.core.forwarding.proxy.publishing import NODE_WINDOW_BYTES
from warrenmq.protocols.amqp091.connection.channels import HELD_BUDGET_BYTES
from warrenmq.protocols.amqp091.listings import consumer_rows

KIB, MIB = 2**10, 2**20
FRAME = 128 * KIB
EVICTION_MS = PATIENCE_MS + 1_000


def opening(queue, size, channel=1):
    return method_frame(Basic.Publish(routing_key=queue), channel) + header_frame(
        size, channel=channel
    )


def body_frames(body, channel=1):
    return b"".join(
        frame(BODY, channel, body[at : at + FRAME]) for at in range(0, len(body), FRAME)
    )


def publishing(queue, body):
    return opening(queue, len(body)) + body_frames(body)


def unsent(clients):
    return sum(client.connection.outbox.unsent.size for client in clients)


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture
def client(bench):
    client = bench.connect()
    client.call(Queue.Declare(queue="work"))
    return client


def hung_consumers(bench, count, queue="work"):
    consumers = [bench.connect() for _ in range(count)]
    for consumer in consumers:
        consumer.call(Basic.Consume(queue=queue, consumer_tag="", no_ack=True))
        consumer.hang()
    return consumers


def ready(client, queue="work"):
    return client.call(Queue.Declare(queue=queue, passive=True)).message_count


def test_consumers_that_do_not_read_share_one_budget_and_a_reader_gets_the_rest(bench, client):
    hung = hung_consumers(bench, 200)
    total = 100 * MIB // (32 * KIB)
    client.offer(publish_frames("work", bytes(32 * KIB)) * total)
    left = ready(client)
    assert (total - left) * 32 * KIB < 2 * WINDOWS_BYTES
    assert len(client.drain("work")) == left
    bench.clock.run(60_000)
    assert not any(consumer.is_closed for consumer in hung)
    for consumer in hung:
        consumer.read_on()
    assert sum(len(consumer.methods()) for consumer in hung) == total - left


def test_large_messages_wait_in_their_queue_while_there_is_no_room(bench, client):
    hung = hung_consumers(bench, 40)
    for number in range(40):
        client.offer(publishing("work", b"%d" % number + bytes(3 * MIB)))
    assert BUDGET_BYTES / 2 < unsent(hung) <= BUDGET_BYTES
    for consumer in hung:
        consumer.read_on()
    got = [[(m.body[:2], m.redelivered) for m in consumer.methods()] for consumer in hung]
    numbers = [int(start.rstrip(b"\0")) for each in got for start, _ in each]
    assert sorted(numbers) == list(range(40))
    assert not any(redelivered for each in got for _, redelivered in each)


@pytest.mark.parametrize("how", ["consume", "prefetch", "shared prefetch", "partitions", "get"])
def test_those_who_never_read_make_way_for_one_who_does(bench, client, how, caplog):
    hung = hung_consumers(bench, 2)
    for _ in hung:
        client.offer(publishing("work", bytes(BUDGET_BYTES // 2 - MIB)))
    arguments = {"x-partitions": 2} if how == "partitions" else {}
    client.call(Queue.Declare(queue="mine", durable=True, arguments=arguments))
    bodies = [b"small", b"a" * 3 * MIB, b"after", b"b" * 3 * MIB]
    client.offer(b"".join(publishing("mine", body) for body in bodies))
    reader = bench.connect()
    if "prefetch" in how:
        reader.call(Basic.Qos(prefetch_count=4, global_qos="shared" in how))
    if how == "get":
        reader.send(*[Basic.Get(queue="mine")] * 4)
    else:
        reader.send(Basic.Consume(queue="mine", consumer_tag=""))
    bench.clock.run(100)
    early = [m for m in reader.methods() if m.body]
    assert all(len(m.body) < MIB for m in early)

    bench.clock.run(EVICTION_MS)
    got = early + reader.methods()
    in_order = sorted if how == "partitions" else list
    assert in_order(m.body for m in got) == in_order(bodies)
    assert not any(m.redelivered for m in got)
    assert sum(consumer.is_closed for consumer in hung) == 1
    assert "it read nothing for 5 s" in caplog.text


@pytest.mark.parametrize("acks", [False, True])
def test_a_known_reader_does_not_wait_for_those_who_never_read(bench, client, acks):
    client.call(Queue.Declare(queue="mine"))
    reader = bench.connect()
    reader.call(Basic.Consume(queue="mine", consumer_tag="", no_ack=not acks))
    client.offer(publishing("mine", bytes(MIB if acks else READER_AFTER_BYTES + 1)))
    assert len(reader.frames()) > 2
    if acks:
        reader.send(Basic.Ack(1))
    hung_consumers(bench, 1)
    client.offer(publishing("work", bytes(BUDGET_BYTES)))
    client.offer(publishing("mine", bytes(3 * MIB)))
    assert reader.names() == ["Basic.Deliver"]


def test_a_slow_reader_is_not_taken_for_one_who_never_reads(bench, client):
    readers = [bench.dial(kernel_bytes=itertools.count().__next__).open() for _ in range(4)]
    for reader in readers:
        reader.call(Basic.Consume(queue="work", consumer_tag="", no_ack=True))
        reader.hang()
    for number in range(4):
        client.offer(publishing("work", bytes([number]) * 14 * MIB))
    bench.clock.run(3 * EVICTION_MS)
    assert ready(client) == 1
    assert all(reader.connection.has_socket() for reader in readers)


def test_a_body_that_goes_to_many_consumers_counts_once(bench, client):
    hung = []
    for number in range(20):
        client.call(Queue.Declare(queue=f"copy{number}"))
        client.call(Queue.Bind(queue=f"copy{number}", exchange="amq.fanout"))
        hung += hung_consumers(bench, 1, f"copy{number}")
    body = bytes(5 * MIB)
    client.offer(
        method_frame(Basic.Publish(exchange="amq.fanout"))
        + header_frame(len(body))
        + body_frames(body)
    )
    assert all(unsent([consumer]) > 4 * MIB for consumer in hung)


def test_a_large_body_is_held_once_and_written_over_several_turns(bench, client):
    size = 24 * MIB
    data = publishing("work", bytes(size))
    consumer = bench.connect()
    consumer.call(Basic.Consume(queue="work", consumer_tag=""))
    writes = []
    consumer.write = lambda data: writes.append(len(data))
    tracemalloc.start()
    try:
        client.offer(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * size and sum(writes) > size and max(writes) < MIB
    assert consumer_rows(consumer.connection)[0]["messages_unacknowledged"] == 1


def stalled_senders(bench, count, size):
    senders = [bench.connect() for _ in range(count)]
    for sender in senders:
        sender.offer(opening("work", size) + body_frames(bytes(2 * FRAME)))
    return senders


@pytest.mark.parametrize(
    ("size", "budget"), [(MIB, MEDIUM_BUDGET_BYTES), (32 * MIB, LARGE_BUDGET_BYTES)]
)
def test_senders_that_stop_in_a_body_make_way_for_one_that_does_not(bench, client, size, budget):
    senders = stalled_senders(bench, 100, size)
    admitted = [sender for sender in senders if sender.is_read]
    assert len(admitted) == budget // size
    client.call(Confirm.Select())
    client.offer(publishing("work", bytes(100 * KIB)))
    assert client.names() == ["Basic.Ack"]
    client.offer(publishing("work", bytes(size)))
    assert client.names() == []

    bench.clock.run(EVICTION_MS)
    assert client.names() == ["Basic.Ack"]
    (close,) = admitted[0].methods()
    assert close.reply_code == 506 and "made no progress for 5 s" in close.reply_text


@pytest.mark.parametrize("size", [MIB, 3 * MIB, 16 * MIB])
def test_a_medium_body_does_not_wait_behind_large_ones(bench, client, size):
    stalled_senders(bench, 3, LARGE_BUDGET_BYTES)
    client.offer(publishing("work", bytes(size)))
    assert ready(client) == 1


def test_a_sender_may_pause_while_nobody_waits_and_be_slow_while_others_do(bench, client):
    (slow,) = stalled_senders(bench, 1, LARGE_BUDGET_BYTES)
    bench.clock.run(60_000)
    slow.offer(body_frames(bytes(FRAME)))
    (waiting,) = stalled_senders(bench, 1, 17 * MIB)
    for _ in range(10):
        bench.clock.run(PATIENCE_MS - 1_000)
        slow.offer(body_frames(bytes(FRAME)))
    assert slow.names() == waiting.names() == [] and not waiting.is_read
    slow.close()
    assert waiting.names() == [] and waiting.is_read


def test_connections_that_each_interleave_bodies_do_not_wait_for_each_other(bench, client):
    half = LARGE_BUDGET_BYTES // 2
    senders = stalled_senders(bench, 2, half)
    for sender in senders:
        sender.call(Channel.Open(), 2)
        sender.offer(opening("work", 3 * MIB, 2) + body_frames(bytes(3 * MIB), 2))
    assert ready(client) == 1
    senders[0].close()
    bench.clock.run(0)
    assert ready(client) == 2


def test_with_the_limits_lifted_nobody_waits_or_is_closed():
    bench = Bench(client_memory_limits=False)
    bench.connect().call(Queue.Declare(queue="work"))
    senders = stalled_senders(bench, 100, MIB)
    bench.clock.run(EVICTION_MS)
    assert all(sender.is_read and sender.names() == [] for sender in senders)


def test_one_connection_s_partial_bodies_are_limited(bench, client):
    part = bytes(30 * MIB)
    for channel in range(2, 8):
        client.call(Channel.Open(), channel)
    for channel in range(2, 8):
        client.offer(opening("work", 100 * MIB, channel) + body_frames(part, channel))
    (close,) = client.methods()
    assert close.reply_code == 406 and "unfinished messages" in close.reply_text


def test_an_idle_transaction_makes_way_for_one_that_goes_on(bench, client):
    idle, busy = bench.connect(), bench.connect()
    message = publishing("work", bytes(10 * MIB))
    for each, count in ((idle, 10), (busy, 4)):
        each.call(Tx.Select())
        each.offer(message * count)
    busy.offer(method_frame(Tx.Commit()))
    assert not busy.has_sent_all()
    bench.clock.run(EVICTION_MS)
    assert [m.reply_code for m in idle.methods()] == [506]
    assert busy.names() == ["Tx.CommitOk"] and ready(client) == 4


def test_publishes_that_many_queues_cannot_confirm_share_one_budget(bench, client):
    queues = [f"slow{number}" for number in range(100)]
    for queue in queues:
        client.call(Queue.Declare(queue=queue, durable=True))
    bench.clock.run(100)
    bench.disk.hang()
    persistent = BasicProperties(delivery_mode=2)
    client.offer(b"".join(publish_frames(q, bytes(100 * KIB), persistent) for q in queues) * 8)
    assert NODE_WINDOW_BYTES // 2 < client.connection.bytes_received < NODE_WINDOW_BYTES + MIB
    other = bench.connect()
    other.call(Confirm.Select())
    other.offer(publish_frames("work") * 2)
    assert other.methods()[-1].delivery_tag == 2 and other.is_read
    bench.disk.resume()
    bench.clock.run(2_000)
    assert client.has_sent_all()


def test_frames_held_behind_slow_methods_share_one_budget(bench, client):
    senders = [bench.connect() for _ in range(60)]
    bench.store.slow = True
    for sender in senders:
        sender.send(Queue.Declare(queue="new", nowait=True))
        sender.offer(publish_frames("new", bytes(100 * KIB)) * 9)
    held = sum(sender.connection.bytes_received for sender in senders)
    assert held < HELD_BUDGET_BYTES + len(senders) * 2 * FRAME
    bench.store.catch_up()
    bench.clock.run(1_000)
    assert ready(client, "new") == 60 * 9
