"""Bare STOMP clients of the suite's vhost."""

from contextlib import ExitStack

import pytest

from tests.support.brokers import VHOST
from tests.support.messaging import unique
from tests.support.stomp_wire import StompWire


@pytest.fixture
def dial(broker):
    with ExitStack() as stack:
        yield lambda port=broker.ports.stomp, tls=None: stack.enter_context(StompWire(port, tls))


@pytest.fixture
def log_in(dial):
    return lambda **headers: dial().open(host=VHOST, **headers)


@pytest.fixture
def client(log_in):
    return log_in()


@pytest.fixture
def destination(queue):
    """That of a durable queue which exists."""
    return f"/amq/queue/{queue}"


@pytest.fixture
def name():
    return unique("stomp")


@pytest.fixture
def new_user(broker):
    """Returns the headers with which the user logs in."""

    def new_user(**permissions):
        user = unique("user")
        broker.api.add_user(user, "", VHOST, **permissions)
        return {"login": user, "passcode": "secret"}

    return new_user
