"""Everyday work through the other common Python clients."""

import asyncio

import aio_pika
import amqp
import pytest

from tests.support.brokers import VHOST
from tests.support.messaging import PATIENCE_S, numbered, unique

LARGE = bytes(range(256)) * 2000


def test_aio_pika(broker):
    sent = [*numbered(200), LARGE]

    async def work():
        async with asyncio.timeout(PATIENCE_S), await aio_pika.connect(broker.vhost_url) as link:
            channel = await link.channel(on_return_raises=True)
            await channel.set_qos(prefetch_count=10)
            exchange = await channel.declare_exchange(unique("exchange"), "topic")
            queue = await channel.declare_queue(unique("queue"), durable=True)
            await queue.bind(exchange, "job.*")
            with pytest.raises(aio_pika.exceptions.DeliveryError):
                await exchange.publish(aio_pika.Message(b""), "unbound")
            messages = [aio_pika.Message(body, delivery_mode=2) for body in sent]
            await asyncio.gather(*(exchange.publish(message, "job.new") for message in messages))

            received = []
            async with queue.iterator() as deliveries:
                async for delivery in deliveries:
                    received.append(delivery.body)
                    await delivery.ack()
                    if len(received) == len(sent):
                        return received
            return received

    assert asyncio.run(work()) == sent


@pytest.mark.parametrize("mechanism", ["PLAIN", "AMQPLAIN"])
def test_py_amqp(broker, mechanism):
    parameters, sent, received = broker.parameters, [*numbered(20), LARGE], []
    with amqp.Connection(
        f"{parameters.host}:{parameters.port}",
        parameters.credentials.username,
        parameters.credentials.password,
        login_method=mechanism,
        virtual_host=VHOST,
        confirm_publish=True,
    ) as connection:
        channel = connection.channel()
        queue = channel.queue_declare(unique("queue"), durable=True).queue
        channel.queue_bind(queue, "amq.headers", arguments={"for": queue})
        for body in sent:
            message = amqp.Message(body, application_headers={"for": queue}, delivery_mode=2)
            channel.basic_publish(message, "amq.headers")
        channel.basic_consume(queue, callback=received.append, nowait=True, consumer_tag="tag")
        while len(received) < len(sent):
            connection.drain_events(PATIENCE_S)
        channel.basic_ack(received[-1].delivery_tag, multiple=True)
        with pytest.raises(amqp.NotFound):
            channel.queue_declare("missing", passive=True)
    assert [message.body for message in received] == sent
