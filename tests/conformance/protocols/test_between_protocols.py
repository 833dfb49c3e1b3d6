"""A message from each of the five protocols reaches a client of each of the others."""

from contextlib import ExitStack, closing

import proton
from proton.reactor import Filter
from proton.utils import BlockingConnection

from tests.support.brokers import VHOST
from tests.support.messaging import PATIENCE_S, Consumer, bodies, publish, unique
from tests.support.mqtt_clients import Device
from tests.support.stomp_wire import StompWire
from tests.support.stream_wire import StreamWire

SENT = {
    protocol: f"from {protocol}: \0 grüß".encode()
    for protocol in ("amqp091", "amqp10", "mqtt", "stomp", "stream")
}
OFFSET = proton.symbol("rabbitmq:stream-offset-spec")
FROM_THE_START = {OFFSET: proton.Described(OFFSET, "first")}


class Clients(ExitStack):
    """One of each protocol but AMQP 0-9-1, on one node."""

    def __init__(self, ports):
        super().__init__()
        self._ports = ports

    def connect(self):
        ports = self._ports
        url, host = f"amqp://guest:guest@127.0.0.1:{ports.amqp}", f"vhost:{VHOST}"
        self.amqp10 = BlockingConnection(url, virtual_host=host, timeout=PATIENCE_S)
        self.callback(self.amqp10.close)
        self.mqtt = Device(ports.mqtt, user=f"{VHOST}:guest", password="guest")
        self.callback(self.mqtt.vanish)
        self.stomp = self.enter_context(StompWire(ports.stomp)).open(host=VHOST)
        self.stream = self.enter_context(closing(StreamWire(ports.stream))).open(VHOST)


def received(receiver, count):
    taken = []
    for _ in range(count):
        # The body is a view into the message, which must outlive it.
        message = receiver.receive()
        taken.append(bytes(message.body))
        receiver.accept()
    return taken


def test_each_protocol_reads_what_each_has_sent(broker, new_queue, home, channel):
    """Four publish to a topic, whose queues they read. All five share a stream bound to it too."""
    key, everything = unique("key"), list(SENT.values())
    for_amqp091, for_amqp10 = (new_queue(bound_to="amq.topic", key=key) for _ in range(2))
    stream = new_queue({"x-queue-type": "stream"}, bound_to="amq.topic", key=key)
    with Clients(broker.home_ports) as senders, Clients(broker.ports) as readers:
        senders.connect()
        readers.connect()
        readers.mqtt.subscribe(key, qos=1)
        readers.stomp.subscribe(f"/topic/{key}")

        # Each is confirmed before the next is sent.
        sending = home.channel()
        sending.confirm_delivery()
        publish(sending, key, SENT["amqp091"], exchange="amq.topic")
        sender = senders.amqp10.create_sender(f"/exchanges/amq.topic/{key}")
        sender.send(proton.Message(SENT["amqp10"], inferred=True))
        senders.mqtt.publish(key, SENT["mqtt"])
        senders.stomp.send(f"/topic/{key}", SENT["stomp"], content_length=len(SENT["stomp"]))
        senders.stream.fill(stream, SENT["stream"])

        from_queues = {
            "amqp091": bodies(Consumer(channel, for_amqp091).take(4)),
            "amqp10": received(readers.amqp10.create_receiver(f"/queues/{for_amqp10}"), 4),
            "mqtt": readers.mqtt.payloads(4),
            "stomp": bodies(readers.stomp.take(4)),
        }
        assert from_queues == dict.fromkeys(from_queues, everything[:4])

        reading = {"ack": "client", "prefetch_count": 10, "x_stream_offset": "first"}
        readers.stomp.subscribe(f"/amq/queue/{stream}", id="stream", **reading)
        readers.stream.subscribe(0, stream)
        consumer = Consumer(channel, stream, prefetch=10, arguments={"x-stream-offset": "first"})
        receiver = readers.amqp10.create_receiver(
            f"/queues/{stream}", options=Filter(FROM_THE_START)
        )
        from_the_stream = {
            "amqp091": bodies(consumer.take(5)),
            "amqp10": received(receiver, 5),
            "stomp": bodies(readers.stomp.take(5)),
            "stream": readers.stream.bodies(5),
        }
        assert from_the_stream == dict.fromkeys(from_the_stream, everything)

        # MQTT reads no stream and the stream protocol writes to no exchange: a client relays.
        publish(channel, key, from_the_stream["amqp091"][-1], exchange="amq.topic")
        assert readers.mqtt.next().payload == SENT["stream"]
