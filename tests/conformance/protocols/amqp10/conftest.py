import pytest

from tests.support.amqp10_wire import dial_amqp10, queue_address
from tests.support.brokers import VHOST
from tests.support.messaging import unique


@pytest.fixture
def dial(broker):
    wires = []

    def dial(ports=None):
        wires.append(dial_amqp10((ports or broker.ports).amqp))
        return wires[-1]

    yield dial
    for wire in wires:
        wire.disconnect()


@pytest.fixture
def wire(dial):
    return dial().open(VHOST).begin()


@pytest.fixture
def address(queue):
    return queue_address(queue)


@pytest.fixture
def quorum(new_queue, to_graveyard):
    """The address of a quorum queue whose dead letters go to `graveyard`."""
    return queue_address(new_queue({"x-queue-type": "quorum"} | to_graveyard))


@pytest.fixture
def new_user(broker):
    """With the password "secret"."""

    def new_user(**permissions):
        name = unique("user")
        broker.api.add_user(name, "", VHOST, **permissions)
        return name

    return new_user
