import pika
import pytest
from pika.exceptions import NackError

from tests.support.messaging import (
    Consumer,
    await_depth,
    bodies,
    channel_error,
    drain,
    eventually,
    numbered,
    publish,
    queue_exists,
)
from tests.support.metadata import channel_on


def test_a_queue_on_a_third_node_keeps_order_through_more_than_a_window(warrenmq_cluster):
    payloads = [number + bytes(20_000) for number in numbered(1_000)]
    with (
        channel_on(warrenmq_cluster[0]) as owning,
        channel_on(warrenmq_cluster[1]) as sending,
        channel_on(warrenmq_cluster[2]) as receiving,
    ):
        owning.queue_declare("q")
        publish(sending, "q", *payloads)
        consumer = Consumer(receiving, "q")
        deliveries = consumer.take(len(payloads))
        assert bodies(deliveries) == payloads
        receiving.basic_ack(deliveries[-2].tag, multiple=True)
        receiving.close()
        await_depth(owning, "q", 1)
        assert drain(owning, "q") == payloads[-1:]


def test_what_clients_see_when_a_node_with_unmirrored_queues_dies(warrenmq_cluster):
    home = warrenmq_cluster[2]
    with channel_on(home) as channel:
        channel.queue_declare("durable", durable=True)
        channel.queue_declare("transient")
    with channel_on(warrenmq_cluster[0]) as sending, channel_on(warrenmq_cluster[1]) as receiving:
        sending.confirm_delivery()
        publish(sending, "durable", b"kept", delivery_mode=2)
        consumer = Consumer(receiving, "durable")
        consumer.next()

        home.kill()
        consumer.await_cancel()
        with pytest.raises(NackError):
            publish(sending, "durable", b"refused", delivery_mode=2)
        down = f"home node '{home.name}' of durable queue 'durable' in vhost '/' is down"
        with channel_error(404, f"NOT_FOUND - {down} or inaccessible"):
            sending.queue_declare("durable", durable=True)
        assert receiving.queue_declare("transient").method.message_count == 0

        home.start()
        eventually(lambda: queue_exists(receiving.connection, "durable"), "the queue's return")
        assert drain(receiving, "durable") == [b"kept"]


def test_what_a_dead_nodes_consumer_held_goes_to_another(warrenmq_cluster):
    with channel_on(warrenmq_cluster[0]) as channel:
        channel.queue_declare("q")
        publish(channel, "q", b"job")
        doomed = pika.BlockingConnection(pika.URLParameters(warrenmq_cluster[2].url))
        Consumer(doomed.channel(), "q").next()
        warrenmq_cluster[2].kill()
        delivery = Consumer(channel, "q").next()
        assert (delivery.body, delivery.method.redelivered) == (b"job", True)
