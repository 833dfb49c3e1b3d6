"""One broker serves the whole suite, so every test makes its own uniquely named objects."""

from contextlib import suppress

import pytest
from pika.exceptions import AMQPError

from benchmarks import rabbitmq
from tests.conformance.wire import Wire
from tests.support import brokers, protocol_brokers
from tests.support.messaging import unique


def pytest_addoption(parser):
    group = parser.getgroup("conformance")
    group.addoption(
        "--broker",
        action="append",
        choices=["node", "cluster", "cores", "rabbitmq"],
        help="start this set-up: a WarrenMQ node, a cluster, a node with --cores 3, or real "
        "RabbitMQ (default: node and cluster)",
    )
    group.addoption("--broker-url", help="use a running broker instead, as this administrator")
    group.addoption("--broker-ctl", default="rabbitmqctl", help="the command that controls it")


def pytest_configure(config):
    # Here, a first download is shown as it happens and counts against no test's time limit.
    if "rabbitmq" in brokers.chosen_setups(config, default=[]):
        try:
            rabbitmq.install()
            rabbitmq.install(protocol_brokers.RABBITMQ_VERSION)
        except rabbitmq.RabbitMQError as error:
            raise pytest.UsageError(error) from None


def pytest_generate_tests(metafunc):
    setups = brokers.chosen_setups(metafunc.config, default=["node", "cluster"])
    metafunc.parametrize("broker", setups, indirect=True, scope="package")


@pytest.fixture(scope="package", autouse=True)
def broker(request):
    with brokers.start(request.param, request) as started:
        yield started


@pytest.fixture
def own_broker(broker):
    """For tests that need the suite's own settings, or that would disturb other users."""
    if broker.authority is None:
        pytest.skip("needs a broker that the suite started")
    return broker


@pytest.fixture
def connect(broker, request):
    connections, failures = [], request.session.testsfailed

    def connect(*arguments, **settings):
        connections.append(broker.connect(*arguments, **settings))
        return connections[-1]

    yield connect
    # After a failure the broker may never answer, and pika would wait for ever.
    for connection in connections if request.session.testsfailed == failures else ():
        with suppress(AMQPError):
            connection.close()


@pytest.fixture
def connection(connect):
    return connect()


@pytest.fixture
def channel(connection):
    """In confirm mode, so that a publish has taken effect when it returns."""
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


@pytest.fixture
def dial(broker):
    """Open a bare socket to the broker."""
    wires = []

    def dial(**options):
        wires.append(Wire(broker.parameters, **options))
        return wires[-1]

    yield dial
    for wire in wires:
        wire.socket.close()


@pytest.fixture
def wire(dial):
    return dial().open()


@pytest.fixture
def home(connect):
    """A connection to the node that leads the queues."""
    return connect(at_home=True)


@pytest.fixture
def new_queue(home):
    """Declare a queue, durable by default, and bind it if `bound_to` names an exchange."""

    def new_queue(arguments=None, name=None, bound_to=None, key="", durable=True, **flags):
        name = name or unique("queue")
        with home.channel() as channel:
            channel.queue_declare(name, durable=durable, arguments=arguments, **flags)
            if bound_to:
                channel.queue_bind(name, bound_to, key)
        return name

    return new_queue


@pytest.fixture
def new_exchange(home):
    def new_exchange(kind="direct", arguments=None, name=None, **flags):
        name = name or unique("exchange")
        with home.channel() as channel:
            channel.exchange_declare(name, kind, arguments=arguments, **flags)
        return name

    return new_exchange


@pytest.fixture
def queue(new_queue):
    return new_queue()


@pytest.fixture
def graveyard(new_queue):
    return new_queue()


@pytest.fixture
def to_graveyard(graveyard):
    """The arguments that send a queue's dead letters to `graveyard`."""
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": graveyard}
