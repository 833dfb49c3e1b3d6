"""RabbitMQ's Python stream client, which finds the leader and the replicas by itself."""

import asyncio
from contextlib import AsyncExitStack

import pytest
import rstream

from tests.support.brokers import VHOST
from tests.support.messaging import PATIENCE_S, numbered, unique


class Clients(AsyncExitStack):
    def __init__(self, broker):
        super().__init__()
        self._port = broker.ports.stream
        self.received = asyncio.Queue()

    async def start(self, kind, **options):
        login = {"username": "guest", "password": "guest", "vhost": VHOST}
        client = kind("localhost", self._port, **login, **options)
        await client.start()
        self.push_async_callback(client.close)
        return client

    async def subscribe(self, consumer, *stream, **options):
        async def receive(message, context):
            self.received.put_nowait((context.stream, context.offset, message.body))

        await consumer.subscribe(*stream, receive, decoder=rstream.amqp_decoder, **options)

    async def take(self, count):
        return [await self.received.get() for _ in range(count)]


@pytest.fixture
def run(broker):
    async def with_clients(story):
        async with asyncio.timeout(2 * PATIENCE_S), Clients(broker) as clients:
            await story(clients)

    return lambda story: asyncio.run(with_clients(story))


def messages(bodies):
    return [rstream.AMQPMessage(body=body) for body in bodies]


def test_batches_of_each_kind_and_a_stored_offset(run, stream):
    bodies = numbered(300)

    async def story(clients):
        producer = await clients.start(rstream.Producer)
        await producer.send_batch(stream, messages(bodies[:100]))
        await producer.send_sub_entry(stream, messages(bodies[100:200]))
        gzip = rstream.CompressionType.Gzip
        await producer.send_sub_entry(stream, messages(bodies[200:]), gzip)
        consumer = await clients.start(rstream.Consumer)
        start = rstream.ConsumerOffsetSpecification(rstream.OffsetType.OFFSET, 50)
        await clients.subscribe(consumer, stream, offset_specification=start)
        assert await clients.take(250) == [(stream, n, bodies[n]) for n in range(50, 300)]

        with pytest.raises(rstream.OffsetNotFound):
            await consumer.query_offset(stream, "reader")
        await consumer.store_offset(stream, "reader", 299)
        assert await consumer.query_offset(stream, "reader") == 299

    run(story)


def test_a_named_producer_sends_again_without_duplicates(run, stream):
    async def story(clients):
        for numbers in ((1, 2), (2, 3)):
            producer = await clients.start(rstream.Producer)
            for number in numbers:
                (message,) = messages([b"%d" % number])
                message.publishing_id = number
                await producer.send_wait(stream, message, "writer", timeout=PATIENCE_S)
        await clients.subscribe(await clients.start(rstream.Consumer), stream)
        assert [body for *_, body in await clients.take(3)] == [b"1", b"2", b"3"]

    run(story)


def test_a_super_stream_with_a_single_active_consumer(run):
    name, bodies = unique("orders"), numbered(30)

    async def key_of(message):
        return message.body.decode()

    async def from_the_first(is_active, context):
        return rstream.OffsetSpecification(rstream.OffsetType.FIRST, 0)

    async def story(clients):
        producer = await clients.start(
            rstream.SuperStreamProducer,
            super_stream=name,
            super_stream_creation_option=rstream.SuperStreamCreationOption(n_partitions=3),
            routing_extractor=key_of,
            default_batch_publishing_delay=0.01,
        )
        for message in messages(bodies):
            await producer.send(message)
        await clients.subscribe(
            await clients.start(rstream.SuperStreamConsumer, super_stream=name),
            properties={"single-active-consumer": "true", "name": "group", "super-stream": name},
            consumer_update_listener=from_the_first,
        )
        received = await clients.take(len(bodies))
        assert sorted(body for *_, body in received) == sorted(bodies)
        assert {partition for partition, *_ in received} == {f"{name}-{n}" for n in range(3)}

    run(story)
