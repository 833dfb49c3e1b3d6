"""Tests that disturb no node share one cluster, and each has a virtual host of its own."""

import uuid

import pika
import pytest

from tests.support.http_api import Api
from warrenmq.testing.nodes import LocalCluster


@pytest.fixture(scope="package")
def shared(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("management"), ["disc", "ram"])) as cluster:
        yield cluster


@pytest.fixture
def api(shared):
    return Api(shared[0])


@pytest.fixture
def vhost(api):
    name = f"v{uuid.uuid4().hex[:8]}"
    api.put(f"vhosts/{name}")
    yield name
    api.send("DELETE", f"vhosts/{name}")


@pytest.fixture
def channel(shared, vhost):
    """On the other node than the one that `api` asks."""
    connection = pika.BlockingConnection(pika.URLParameters(shared[1].url.replace("%2F", vhost)))
    yield connection.channel()
    if connection.is_open:
        connection.close()
