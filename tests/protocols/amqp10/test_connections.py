"""What needs a node's own clock, alarms or backends."""

import pytest

from tests.protocols.amqp091.test_backends import Backend, Rights
from tests.support.amqp10_bench import Amqp10Bench
from tests.support.amqp10_wire import frame, message
from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.principal import Principal
from warrenmq.protocols.amqp10.connection.context import DURING_ALARM_MAX_BYTES


@pytest.fixture
def backend():
    return Backend()


@pytest.fixture
def bench(backend):
    return Amqp10Bench(authenticator=backend)


def test_it_waits_for_the_feature_level(caplog):
    wire = Amqp10Bench(is_upgraded=False).dial_wire()
    assert wire.log_in() == 0
    wire.send_open("/")
    assert wire.read() is None
    assert "AMQP 1.0 needs every node upgraded" in caplog.text


def test_the_product_is_ours_unless_the_operator_says_otherwise(bench):
    assert bench.wire().opened.properties["product"] == "WarrenMQ"
    assert Amqp10Bench(amqp10_product="RabbitMQ").wire().opened.properties["product"] == "RabbitMQ"


@pytest.mark.parametrize("settings", [{"anonymous_login": None}, {"offers_anonymous": False}])
def test_anonymous_logins_can_be_turned_off(settings):
    wire = Amqp10Bench(**settings).dial_wire()
    assert wire.log_in("", "", "ANONYMOUS") == 1
    assert "ANONYMOUS" not in wire.mechanisms


def test_only_a_silent_client_is_closed():
    bench = Amqp10Bench(heartbeat=10)
    silent, lively = bench.wire(), bench.wire()
    for _ in range(4):
        bench.clock.run(5_000)
        lively.socket.sendall(frame(b""))
    assert silent.condition("close") == "amqp:resource-limit-exceeded"
    assert lively.manage()("GET", "/queues/missing")[0] == 404


def test_a_handshake_has_a_time_limit(bench):
    wire = bench.dial_wire()
    wire.log_in()
    bench.clock.run(10_001)
    assert wire.socket.is_closed and not bench.service.connections


def test_an_alarm_closes_the_window_and_lets_the_client_settle(bench):
    address, wire = bench.new_queue("q"), bench.wire()
    sender = wire.publish_all(address, [message(1)])
    wire.receiver(address, 5)
    got = wire.take()
    bench.service.set_blocked("low on memory")
    assert wire.expect("flow", handle=None).incoming_window == 0
    assert bench.wire().begun.incoming_window == 0
    wire.settle(got, "released")
    assert wire.take().body == 1
    bench.service.set_blocked(None)
    assert wire.expect("flow", handle=None).incoming_window > 0
    assert wire.publish(sender, message(2)).kind == "accepted"


def test_a_client_that_ignores_a_closed_window_is_not_read(bench):
    address, wire = bench.new_queue("q"), bench.wire()
    sender = wire.sender(address)
    bench.service.set_blocked("low on memory")
    numbers = [wire.transfer(sender, message(bytes(100_000))) for _ in range(10)]
    bench.clock.run(60_000)
    assert wire.socket.connection.row()["message_stats"]["publish"] * 100_000 < (
        2 * DURING_ALARM_MAX_BYTES
    )
    bench.service.set_blocked(None)
    assert wire.expect("disposition", last=numbers[-1]).state.kind == "accepted"


def test_a_slow_permission_holds_only_its_session_and_keeps_order(bench, backend):
    address, wire, other = bench.new_queue("q"), bench.wire(), bench.wire()
    sender = wire.sender(None)
    other.receiver(address, 5)
    backend.rights.slow = True
    for number in range(3):
        wire.transfer(sender, message(number, to=address))
    bench.clock.run(1000)
    assert other.socket.unread_bytes() == 0
    backend.rights.answer(bench)
    assert [other.take().body for _ in range(3)] == [0, 1, 2]


def test_a_login_expires_unless_its_token_is_renewed(bench, backend):
    backend.principal = Principal("app", (), Rights(), expires_at_ms=bench.clock.now + 5_000)
    lapsing, renewing = bench.wire(), bench.wire()
    request = renewing.manage()
    backend.principal = Principal("app", (), Rights(), expires_at_ms=bench.clock.now + 50_000)
    assert request("PUT", "/auth/tokens", b"new") == (204, None)
    bench.clock.run(10_000)
    error = lapsing.expect("close").error
    assert (error.condition, error.description) == (
        "amqp:unauthorized-access",
        "credential expired",
    )
    assert request("GET", "/queues/missing")[0] == 404


def test_a_token_with_fewer_rights_ends_the_sessions_that_need_more(bench, backend):
    address = bench.new_queue("q")
    backend.principal = Principal("app", (), Rights(), expires_at_ms=10**9)
    wire = bench.wire()
    wire.receiver(address)
    backend.principal = Principal("app", (), Rights("q"), expires_at_ms=10**9)
    wire.manage()("PUT", "/auth/tokens", b"new", waits=False)
    assert wire.condition("end") == "amqp:unauthorized-access"


def test_a_refused_token_closes_the_connection(bench, backend):
    backend.principal = Principal("app", (), Rights(), expires_at_ms=10**9)
    wire = bench.wire()
    backend.principal = LoginRefusedError("it has expired")
    wire.manage()("PUT", "/auth/tokens", b"old", waits=False)
    assert wire.condition("close") == "amqp:unauthorized-access"
