"""Each set-up is started once for all the protocols, so every test makes its own objects."""

from contextlib import ExitStack

import pytest

from tests.support import protocol_brokers


@pytest.fixture(scope="package")
def protocol_setups(tmp_path_factory, watched):
    started = {}
    with ExitStack() as stack:

        def setup_named(name):
            if name not in started:
                starting = protocol_brokers.start(name, tmp_path_factory.mktemp(name), watched)
                started[name] = stack.enter_context(starting)
            return started[name]

        yield setup_named


@pytest.fixture(scope="package", autouse=True)
def broker(request, protocol_setups):
    if request.param == "existing":
        pytest.skip("needs a broker that the suite started")
    return protocol_setups(request.param)


@pytest.fixture
def warrenmq_only(broker):
    """For what WarrenMQ does differently, on purpose."""
    if broker.is_rabbitmq:
        pytest.skip("RabbitMQ differs here")
