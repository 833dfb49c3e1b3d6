import pytest

from tests.support.brokers import VHOST
from tests.support.messaging import unique
from tests.support.stream_wire import Code, StreamWire


@pytest.fixture
def dial(broker):
    """Open a bare socket to the stream port."""
    wires = []

    def dial(port=None, tls=None):
        wires.append(StreamWire(port or broker.ports.stream, tls))
        return wires[-1]

    yield dial
    for wire in wires:
        wire.close()


@pytest.fixture
def wire(dial):
    return dial().open(VHOST)


@pytest.fixture
def home_wire(dial, broker):
    """In a cluster, it is connected to another node than `wire`: the one that leads the streams."""
    return dial(broker.home_ports.stream).open(VHOST)


@pytest.fixture
def new_stream(home_wire):
    def new_stream(arguments=None):
        name = unique("stream")
        assert home_wire.create(name, arguments) == Code.OK
        return name

    return new_stream


@pytest.fixture
def stream(new_stream):
    return new_stream()


@pytest.fixture
def new_user(broker):
    """Its password is "secret"."""

    def new_user(configure=".*", write=".*", read=".*", tags=""):
        name = unique("user")
        broker.api.add_user(name, tags, VHOST, configure, write, read)
        return name

    return new_user
