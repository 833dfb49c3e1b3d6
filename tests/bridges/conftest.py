"""One node for all the tests of bridges that do not stop it, and vhosts of their own."""

from contextlib import closing

import pytest

from tests.bridges.sites import Site
from tests.support.brokers import suite_settings
from tests.support.certificates import Authority
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import free_port


@pytest.fixture(scope="package")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="package")
def tls_port():
    return free_port()


@pytest.fixture(scope="package")
def metrics_port():
    return free_port()


@pytest.fixture(scope="package")
def node(tmp_path_factory, watched, authority, tls_port, metrics_port):
    settings = suite_settings(authority, tls_port) | {"prometheus.tcp.port": metrics_port}
    config = "".join(f"{key} = {value}\n" for key, value in settings.items())
    with watched(LocalCluster(tmp_path_factory.mktemp("bridges"), 1, config)) as cluster:
        yield cluster[0]


@pytest.fixture
def here(node):
    with closing(Site(node)) as site:
        yield site


@pytest.fixture
def there(node):
    with closing(Site(node)) as site:
        yield site
