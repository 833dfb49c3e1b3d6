"""Who gets in, how long a connection may dawdle, and what ends it."""

import logging

import pytest
from pika.spec import Basic, Connection, Queue

from tests.conformance.wire import HEARTBEAT, PROTOCOL_HEADER, frame, publish_frames
from tests.support.client_bench import Bench, Recorder
from warrenmq.core.catalog.commands.users import SetPermission
from warrenmq.core.catalog.records import Permission


@pytest.mark.parametrize(
    ("loopback_users", "answer"), [(("guest",), "Connection.Close"), ((), "Connection.Tune")]
)
def test_guest_logs_in_from_afar_only_if_the_operator_allows_it(loopback_users, answer):
    client = Bench(loopback_users=loopback_users).dial(loopback=False)
    client.log_in()
    assert client.names() == [answer]


def test_a_handshake_must_end_in_time():
    bench = Bench(handshake_timeout=1000)
    silent, stuck, done = bench.dial(), bench.dial(), bench.connect()
    stuck.log_in()
    bench.clock.run(1000)
    assert [client.is_closed for client in (silent, stuck, done)] == [True, True, False]
    assert list(bench.service.connections.values()) == [done.connection]


def test_idle_sockets_make_way_for_a_real_client():
    bench = Bench(handshakes_max=3)
    established = bench.connect()
    idlers = [bench.dial() for _ in range(3)]
    bench.connect().call(Basic.Qos())
    assert [client.is_closed for client in idlers] == [True, False, False]
    established.call(Basic.Qos())


def test_a_stranger_may_send_only_small_frames():
    client = Bench().dial()
    client.feed(PROTOCOL_HEADER, frame(1, 0, bytes(100_000))[:100])
    assert client.is_closed


def test_a_client_is_dropped_after_two_silent_intervals():
    bench = Bench()
    client = bench.connect(heartbeat=10)
    for _ in range(5):
        bench.clock.run(19_999)
        client.feed(frame(HEARTBEAT, 0, b""))
    assert not client.is_closed
    bench.clock.run(25_000)
    assert client.is_closed


def test_a_client_that_ignores_our_close_is_cut_off():
    bench = Bench()
    client = bench.connect()
    client.connection.force_close("by the operator")
    assert [m.reply_text for m in client.methods()] == ["CONNECTION_FORCED - by the operator"]
    bench.clock.run(5000)
    assert client.is_closed and not bench.service.connections


def test_shutdown_tells_each_client_and_admits_no_more():
    bench = Bench()
    client = bench.connect()
    client.call(Queue.Declare(queue="own", exclusive=True))
    bench.service.close_all("shutdown")
    assert [m.reply_code for m in client.methods()] == [320] and client.is_closed
    assert not bench.service.connections and not bench.catalog.queues
    assert bench.dial().connection is None


def test_a_bug_closes_only_the_connection_that_met_it():
    recorder = Recorder()
    bench = Bench(recorder)
    unlucky, neighbour = bench.connect(), bench.connect()
    neighbour.call(Queue.Declare(queue="work"))
    neighbour.feed(publish_frames("work", b"job"))
    unlucky.call(Basic.Get(queue="work"))
    bench.store.is_current = lambda: 1 / 0
    unlucky.feed(publish_frames("nowhere"))
    assert [(m.NAME, m.reply_code) for m in unlucky.methods()] == [("Connection.Close", 541)]
    assert [type(fault) for fault in recorder.faults] == [ZeroDivisionError]
    assert neighbour.drain("work") == [b"job"]


def test_revoked_rights_stop_a_cached_route_and_a_running_consumer():
    bench = Bench()
    client = bench.connect()
    client.call(Queue.Declare(queue="work"))
    client.feed(publish_frames("elsewhere"))
    client.call(Basic.Consume(queue="work", consumer_tag="worker"))
    bench.workbench.run(SetPermission(Permission("/", "guest", ".*", "", "")))
    assert client.names() == ["Basic.Cancel"]
    client.feed(publish_frames("elsewhere"))
    assert [m.reply_code for m in client.methods()] == [403]


def test_the_timeout_of_one_consumer_is_not_hidden_by_an_older_delivery():
    bench = Bench()
    client = bench.connect()
    client.call(Queue.Declare(queue="work"))
    client.feed(publish_frames("work") * 2)
    client.call(Basic.Get(queue="work"))
    client.send(
        Basic.Consume(queue="work", consumer_tag="", arguments={"x-consumer-timeout": 5000})
    )
    bench.clock.run(5000)
    assert client.names() == ["Basic.ConsumeOk", "Basic.Deliver"]
    bench.clock.run(1000)
    (close,) = client.methods()
    assert close.reply_code == 406 and "Timeout value used: 5000 ms" in close.reply_text
    assert len(bench.connect().drain("work")) == 2


def test_a_connection_logs_two_lines_whatever_its_client_says(caplog):
    caplog.set_level(logging.INFO, "warrenmq.connections")
    client = Bench().connect(connection_name="two\nlines")
    client.call(Connection.Close(200, "\x1b[2J", 0, 0), 0)
    who = r"name 'two\nlines', user 'guest', vhost '/'"
    subject = f"connection client:40000 -> 127.0.0.1:5672 ({who})"
    assert caplog.messages == [
        f"{subject} opened",
        rf"{subject} closed: the client closed it (200 \x1b[2J)",
    ]
