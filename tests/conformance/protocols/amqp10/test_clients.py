"""Real clients: Qpid Proton, rhea, and RabbitMQ's own for Python."""

import json
import subprocess
import uuid
from contextlib import closing, suppress
from pathlib import Path

import proton
import pytest
import rabbitmq_amqp_python_client as rabbit
from proton.utils import BlockingConnection, SendException

from tests.support.brokers import VHOST
from tests.support.messaging import unique
from tests.support.npm import environment_with

PATIENCE_SECONDS = 30


def connect_proton(url, **options):
    options |= {"virtual_host": f"vhost:{VHOST}", "timeout": PATIENCE_SECONDS}
    return closing(BlockingConnection(url, **options))


def test_proton_gets_back_what_it_sent(broker, address):
    bodies = ["text", b"x" * 1_000_000, {"id": uuid.uuid4(), "list": [1.5, None]}]
    with connect_proton(f"amqp://guest:guest@127.0.0.1:{broker.ports.amqp}") as connection:
        sender = connection.create_sender(address)
        for body in bodies:
            sender.send(proton.Message(body, durable=True, subject="s", properties={"a": 1}))
        with pytest.raises(SendException):
            connection.create_sender("/exchanges/amq.direct/none").send(proton.Message("lost"))
        receiver = connection.create_receiver(address, credit=0)
        for body in bodies:
            got = receiver.receive()
            assert (got.body, got.subject, got.properties) == (body, "s", {"a": 1})
            receiver.accept()
        sender.send(proton.Message("again"))
        assert receiver.receive().body == "again"
        receiver.release(delivered=False)
        assert receiver.receive().body == "again"


def test_proton_logs_in_with_a_certificate(broker, new_user, address):
    certificate, key = broker.authority.issue(new_user())
    domain = proton.SSLDomain(proton.SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(str(broker.authority.file))
    domain.set_peer_authentication(proton.SSLDomain.VERIFY_PEER)
    domain.set_credentials(str(certificate), str(key), None)
    url = f"amqps://127.0.0.1:{broker.ports.amqp_tls}"
    with connect_proton(url, ssl_domain=domain, allowed_mechs="EXTERNAL") as connection:
        connection.create_sender(address).send(proton.Message("private"))
        assert connection.create_receiver(address).receive().body == "private"


def test_rhea(broker, address):
    script = Path(__file__).with_name("rhea_client.js")
    command = ["node", script, str(broker.ports.amqp), VHOST, address]
    environment = environment_with("rhea", "3.0.4")
    output = subprocess.check_output(command, env=environment, timeout=2 * PATIENCE_SECONDS)
    seen = json.loads(output)
    # RabbitMQ's client for JavaScript compares these with the number 1.
    assert json.dumps(seen.pop("flags")) == "[0, 1]"
    assert seen == {"accepted": 500, "bodies": list(range(500)), "reply": "pong"}


class Enough(Exception):  # noqa: N818
    """Ends the client's loop."""


class Collector(rabbit.AMQPMessagingHandler):
    def __init__(self, count):
        super().__init__()
        self.count, self.bodies = count, []

    def on_amqp_message(self, event):
        self.delivery_context.accept(event)
        self.bodies.append(bytes(event.message.body))
        if len(self.bodies) == self.count:
            raise Enough


def consume(connection, address, count, **options):
    collector = Collector(count)
    with suppress(Enough):
        connection.consumer(address, message_handler=collector, **options).run()
    return collector.bodies


@pytest.fixture
def rabbit_connection(broker):
    environment = rabbit.Environment(f"amqp://guest:guest@127.0.0.1:{broker.ports.amqp}/{VHOST}")
    connection = environment.connection()
    connection.dial()
    yield connection
    environment.close()


def test_rabbitmqs_client_manages_and_uses_a_queue(rabbit_connection):
    management, queue, exchange = rabbit_connection.management(), unique("q"), unique("x")
    management.declare_exchange(rabbit.ExchangeSpecification(exchange))
    management.declare_queue(rabbit.QuorumQueueSpecification(queue, deliver_limit=5))
    binding = management.bind(rabbit.ExchangeToQueueBindingSpecification(exchange, queue, "k"))
    publisher = rabbit_connection.publisher(rabbit.AddressHelper.exchange_address(exchange, "k"))
    status = publisher.publish(rabbit.Message(body=b"one"))
    assert status.remote_state == rabbit.OutcomeState.ACCEPTED
    assert management.queue_info(queue).message_count == 1
    management.unbind(binding)
    with pytest.raises(Exception, match=str(int(proton.Delivery.RELEASED))):
        publisher.publish(rabbit.Message(body=b"two"))
    management.delete_exchange(exchange)
    assert consume(rabbit_connection, rabbit.AddressHelper.queue_address(queue), 1) == [b"one"]


def test_rabbitmqs_client_filters_a_stream(rabbit_connection):
    name = unique("stream")
    rabbit_connection.management().declare_queue(rabbit.StreamSpecification(name))
    address = rabbit.AddressHelper.queue_address(name)
    publisher = rabbit_connection.publisher(address)
    for n in range(6):
        publisher.publish(rabbit.Message(body=b"%d" % n, application_properties={"n": n}))
    options = rabbit.StreamConsumerOptions(
        offset_specification=rabbit.OffsetSpecification.first,
        filter_options=rabbit.StreamFilterOptions(sql="n % 2 = 1"),
    )
    assert consume(rabbit_connection, address, 3, consumer_options=options) == [b"1", b"3", b"5"]
