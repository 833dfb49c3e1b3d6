"""Real RabbitMQ as the source. Only `make migration-drill` collects these files."""

import pytest

from benchmarks import rabbitmq
from warrenmq.testing.ports import free_port

PLUGINS = [
    f"rabbitmq_{name}"
    for name in ("management", "shovel_management", "federation", "federation_management")
]


class RealSource:
    running = True

    def __init__(self, node, version, management_port):
        self.version = version
        self.server = node.server
        self.url = node.url
        self.management_url = f"http://{rabbitmq.LOOPBACK}:{management_port}"


@pytest.fixture(scope="package", params=["3.13.7", "4.2.5"])
def source(request):
    """The newer one has its statistics off."""
    port = free_port()
    settings = {"management.tcp.ip": rabbitmq.LOOPBACK, "management.tcp.port": str(port)}
    if request.param != rabbitmq.REFERENCE_VERSION:
        settings["management_agent.disable_metrics_collector"] = "true"
    with rabbitmq.running(request.param, settings=settings, plugins=PLUGINS) as (node,):
        yield RealSource(node, request.param, port)
