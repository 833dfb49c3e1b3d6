"""Devices connect to `broker.ports`, and a test's `sender` to another node, if there is one."""

import pytest

from tests.support.brokers import VHOST
from tests.support.messaging import unique
from tests.support.mqtt_clients import Device, MqttWire

GUEST = {"user": f"{VHOST}:guest", "password": "guest"}


@pytest.fixture
def device(broker):
    made = []

    def device(client_id=None, port=None, **options):
        login = {} if "user" in options else GUEST
        made.append(Device(port or broker.ports.mqtt, client_id, **login, **options))
        return made[-1]

    yield device
    for each in made:
        each.vanish()


@pytest.fixture
def sender(broker, device):
    return device(port=broker.home_ports.mqtt)


@pytest.fixture
def raw(broker):
    """Makes sockets that have sent nothing. They log in anonymously, to the default vhost."""
    made = []

    def raw(port=None):
        made.append(MqttWire(port or broker.ports.mqtt))
        return made[-1]

    yield raw
    for each in made:
        each.close()


@pytest.fixture
def topic():
    return unique("t")
