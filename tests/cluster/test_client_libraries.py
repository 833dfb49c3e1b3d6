"""Everyday work with pika, aio-pika and py-amqp, each step through a different node."""

import asyncio
from contextlib import ExitStack

import aio_pika
import amqp
import pika
import pytest

from tests.support.messaging import (
    PATIENCE_S,
    Consumer,
    await_depth,
    bodies,
    drain,
    eventually,
    numbered,
    publish,
    queue_exists,
    unique,
)
from warrenmq.testing.nodes import LocalCluster

# Many frames long, and not a whole number of them.
LARGE_BODY = bytes(range(251)) * 20_000


@pytest.fixture(scope="module")
def nodes(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("cluster"), 3)) as cluster:
        cluster[0].ctl("set_policy", "mirrored", "^mirrored", '{"ha-mode": "all"}')
        yield cluster


@pytest.fixture(params=["plain", "mirrored"])
def name(request):
    return unique(request.param)


@pytest.fixture
def pika_channels(nodes):
    with ExitStack() as stack:
        yield [
            stack.enter_context(pika.BlockingConnection(pika.URLParameters(node.url))).channel()
            for node in nodes
        ]


@pytest.fixture
def py_amqp_channels(nodes):
    with ExitStack() as stack:
        connections = [
            amqp.Connection(f"127.0.0.1:{node.port}", login_method="AMQPLAIN", confirm_publish=True)
            for node in nodes
        ]
        yield [stack.enter_context(connection).channel() for connection in connections]


@pytest.fixture
def with_aio_pika(nodes):
    """Runs a coroutine function, with a channel on each node as its arguments."""

    async def main(story):
        connections = [await aio_pika.connect(node.url) for node in nodes]
        try:
            channels = [await c.channel(on_return_raises=True) for c in connections]
            await asyncio.wait_for(story(*channels), PATIENCE_S)
        finally:
            for connection in connections:
                await connection.close()

    return lambda story: asyncio.run(main(story))


def test_pika_work_queue_with_a_worker_that_quits(pika_channels, name):
    home, sender, worker = pika_channels
    home.queue_declare(name, durable=True)
    sender.confirm_delivery()
    publish(sender, name, *numbered(50), delivery_mode=2)

    quitter = Consumer(worker.connection.channel(), name, prefetch=10)
    held = quitter.take_exactly(10)
    quitter.channel.basic_ack(held[3].tag, multiple=True)
    rest = quitter.take_exactly(4)
    quitter.channel.close()

    finished = Consumer(worker, name).take(46)
    assert bodies(finished) == numbered(50)[4:]
    assert [d.body for d in finished if d.method.redelivered] == bodies(held[4:] + rest)


def test_pika_topics_with_a_subscriber_on_every_node(pika_channels, name):
    pika_channels[0].exchange_declare(name, "topic")
    subscribers = []
    for channel, pattern in zip(pika_channels, ["#", "*.error", "disk.*"], strict=True):
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, name, pattern)
        subscribers.append(Consumer(channel, queue, auto_ack=True))
    for key in ("disk.error", "net.error", "disk.info"):
        publish(pika_channels[1], key, key.encode(), exchange=name)
    everything, errors, disks = subscribers
    assert bodies(everything.take(3)) == [b"disk.error", b"net.error", b"disk.info"]
    assert bodies(errors.take_exactly(2)) == [b"disk.error", b"net.error"]
    assert bodies(disks.take_exactly(2)) == [b"disk.error", b"disk.info"]


def test_pika_calls_a_server_on_another_node_with_direct_replies(pika_channels, name):
    home, client, server = pika_channels
    home.queue_declare(name)
    requests = Consumer(server, name, auto_ack=True)
    replies = Consumer(client, "amq.rabbitmq.reply-to", auto_ack=True)
    publish(client, name, b"ping", LARGE_BODY, reply_to="amq.rabbitmq.reply-to")
    for request in requests.take(2):
        publish(server, request.properties.reply_to, request.body[::-1])
    assert bodies(replies.take(2)) == [b"gnip", LARGE_BODY[::-1]]


def test_pika_moves_a_message_in_a_transaction(pika_channels, name):
    home, mover, observer = pika_channels
    source, target = name, f"{name}-done"
    for queue in (source, target):
        home.queue_declare(queue, durable=True)
    publish(home, source, b"job")
    await_depth(home, source, 1)
    mover.tx_select()
    method, _, body = mover.basic_get(source)
    for finish in (mover.tx_rollback, mover.tx_commit):
        publish(mover, target, body, delivery_mode=2)
        mover.basic_ack(method.delivery_tag)
        assert drain(observer, target) == []
        finish()
    assert drain(observer, target) == [b"job"]
    mover.close()
    assert drain(observer, source) == []


def test_what_pika_published_before_closing_is_there_on_any_node(nodes, pika_channels, name):
    pika_channels[0].queue_declare(name)
    with pika.BlockingConnection(pika.URLParameters(nodes[1].url)) as connection:
        publish(connection.channel(), name, *numbered(500))
    assert pika_channels[2].queue_purge(name).method.message_count == 500


def test_an_exclusive_name_is_free_on_every_node_once_its_owner_has_closed(nodes, name):
    for node in [*nodes, *nodes]:
        with pika.BlockingConnection(pika.URLParameters(node.url)) as connection:
            assert not queue_exists(connection, name)
            connection.channel().queue_declare(name, exclusive=True)


def test_aio_pika_pipelines_confirms_and_keeps_order(with_aio_pika, name):
    async def story(home, sender, receiver):
        await home.declare_queue(name, durable=True)
        sent = [*numbered(300), LARGE_BODY, b""]
        # Every other message needs an fsync, and the rest do not.
        messages = [aio_pika.Message(b, delivery_mode=1 + i % 2) for i, b in enumerate(sent)]
        await asyncio.gather(*(sender.default_exchange.publish(m, name) for m in messages))

        await receiver.set_qos(prefetch_count=20)
        received = []
        async with (await receiver.get_queue(name)).iterator() as deliveries:
            async for message in deliveries:
                await message.ack()
                received.append(message.body)
                if len(received) == len(sent):
                    break
        assert received == sent

    with_aio_pika(story)


def test_aio_pika_routes_by_headers_and_gets_the_rest_back(with_aio_pika, name):
    async def story(home, sender, receiver):
        await home.declare_exchange(name, aio_pika.ExchangeType.HEADERS)
        queue = await receiver.declare_queue(name)
        await queue.bind(name, arguments={"x-match": "all", "format": "pdf"})
        exchange = await sender.get_exchange(name)
        headers = {"format": "pdf", "pages": -3, "authors": ["a", "b"], "meta": {"draft": True}}
        await exchange.publish(aio_pika.Message(b"report", headers=headers), "")
        with pytest.raises(aio_pika.exceptions.PublishError, match="NO_ROUTE"):
            await exchange.publish(aio_pika.Message(b"photo", headers={"format": "png"}), "")
        message = await queue.get(no_ack=True)
        assert (message.body, message.headers) == (b"report", headers)

    with_aio_pika(story)


def test_aio_pika_rejects_into_a_dead_letter_queue(with_aio_pika, name):
    async def story(home, sender, receiver):
        graveyard = await sender.declare_queue(f"{name}-dead")
        arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": graveyard.name}
        await home.declare_queue(name, arguments=arguments)
        await sender.default_exchange.publish(aio_pika.Message(b"poison"), name)
        await (await (await receiver.get_queue(name)).get()).reject()
        async with graveyard.iterator(no_ack=True) as deliveries:
            message = await anext(deliveries)
        (death,) = message.headers["x-death"]
        assert (message.body, death["queue"], death["reason"]) == (b"poison", name, "rejected")

    with_aio_pika(story)


def receive(channel, received, count):
    while len(received) < count:
        channel.connection.drain_events(timeout=PATIENCE_S)


def test_py_amqp_publishes_gets_and_requeues(py_amqp_channels, name):
    home, sender, receiver = py_amqp_channels
    home.queue_declare(name, durable=True, auto_delete=False)
    sender.queue_bind(name, "amq.direct", name)
    message = amqp.Message(LARGE_BODY, delivery_mode=2, application_headers={"try": 1})
    sender.basic_publish(message, "amq.direct", name)
    receiver.basic_reject(receiver.basic_get(name).delivery_tag, requeue=True)
    again = receiver.basic_get(name)
    assert (again.body, again.headers) == (LARGE_BODY, {"try": 1})
    assert again.delivery_info["redelivered"]
    receiver.basic_ack(again.delivery_tag)
    assert receiver.queue_delete(name, if_empty=True) == 0


def test_py_amqp_raises_the_prefetch_of_a_running_consumer(py_amqp_channels, name):
    home, sender, worker = py_amqp_channels
    home.queue_declare(name, auto_delete=False)
    for body in numbered(5):
        sender.basic_publish(amqp.Message(body), routing_key=name)
    received = []
    worker.basic_qos(0, 1, False)
    worker.basic_consume(name, callback=received.append)
    receive(worker, received, 1)
    worker.basic_qos(0, 3, False)
    receive(worker, received, 3)
    assert [message.body for message in received] == numbered(3)
    assert home.queue_declare(name, passive=True).message_count == 2


def test_py_amqp_hears_that_its_queue_was_deleted_elsewhere(py_amqp_channels, name):
    home, other, worker = py_amqp_channels
    home.queue_declare(name, auto_delete=False)
    cancelled = []
    tag = worker.basic_consume(name, callback=print, on_cancel=cancelled.append)
    eventually(lambda: other.queue_declare(name, passive=True).consumer_count, "the consumer")
    other.queue_delete(name)
    receive(worker, cancelled, 1)
    assert cancelled == [tag]
