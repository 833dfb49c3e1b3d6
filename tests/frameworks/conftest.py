"""These run through a cluster whose queues are remote and mirrored.

To check them on RabbitMQ: pytest tests/conformance tests/frameworks --broker rabbitmq
"""

import pytest

from tests.support import brokers


def pytest_generate_tests(metafunc):
    if "broker" in metafunc.fixturenames:
        setups = brokers.chosen_setups(metafunc.config, default=["cluster"])
        metafunc.parametrize("broker", setups, indirect=True, scope="package")


@pytest.fixture(scope="package")
def broker(request):
    with brokers.start(request.param, request) as started:
        yield started
