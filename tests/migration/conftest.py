"""A WarrenMQ node plays RabbitMQ: the command uses only what the two have in common."""

import pytest

from tests.support.http_api import Api
from tests.support.messaging import unique
from tests.support.metadata import channel_on
from warrenmq.testing.nodes import LocalCluster


@pytest.fixture(scope="package")
def source(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("source"), 1)) as cluster:
        yield cluster[0]


@pytest.fixture(scope="package")
def target(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("target"), 1)) as cluster:
        yield cluster[0]


@pytest.fixture
def vhost(source):
    """It is on the source for one test, so that no other test's run finds it there."""
    name = unique("shop")
    Api(source).put(f"vhosts/{name}")
    yield name
    Api(source).call("DELETE", f"vhosts/{name}")


@pytest.fixture
def old(source, vhost):
    """A channel to the source."""
    with channel_on(source, vhost) as channel:
        yield channel


@pytest.fixture
def new(target, vhost):
    """A channel to the target, which thus has the vhost before the run."""
    Api(target).put(f"vhosts/{vhost}")
    with channel_on(target, vhost) as channel:
        yield channel
