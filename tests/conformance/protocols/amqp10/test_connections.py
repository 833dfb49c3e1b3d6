"""Headers, SASL, open and close, idle time-outs and sessions."""

import pytest

from tests.support.amqp10_wire import AMQP_HEADER, SASL_HEADER, frame, message, queue_address
from tests.support.brokers import VHOST
from tests.support.messaging import unique


def test_open_says_what_the_broker_is_and_offers(dial):
    wire = dial().open(VHOST)
    assert {"PLAIN", "ANONYMOUS"} <= set(wire.mechanisms)
    assert set(wire.opened.offered) == {"LINK_PAIR_V1_0", "ANONYMOUS-RELAY"}
    assert wire.opened.properties["version"] == "4.2.5"
    assert (wire.opened.channel_max, wire.opened.idle_time_out) == (63, 30_000)
    assert wire.begin().begun.handle_max == 255
    wire.send("end")
    assert wire.expect("end").error is None
    wire.send("close")
    assert wire.expect("close").error is None


def test_a_header_may_arrive_in_pieces(dial):
    wire = dial()
    for byte in SASL_HEADER:
        wire.socket.sendall(bytes([byte]))
    assert wire.input.read(8) == SASL_HEADER


def test_a_client_without_sasl_is_told_to_use_it(dial):
    wire = dial()
    wire.socket.sendall(AMQP_HEADER)
    assert wire.input.read(8) == SASL_HEADER
    assert wire.read() is None


def test_a_wrong_password_is_refused(dial):
    wire = dial()
    assert wire.log_in(password="wrong") == 1
    assert wire.read() is None


def test_an_anonymous_client_is_guest_in_the_default_vhost(dial):
    wire = dial()
    assert wire.log_in("", "", "ANONYMOUS") == 0
    wire.send_open(None)
    wire.expect("open")
    request, name = wire.begin().manage(), unique("queue")
    assert request("PUT", queue_address(name), {"exclusive": True})[1]["vhost"] == "/"


def is_refused(wire, vhost, user="guest", password="guest", **fields):
    assert wire.log_in(user, password) == 0
    wire.send_open(vhost, **fields)
    return wire.read() is None


@pytest.mark.parametrize(
    ("vhost", "fields"),
    [("missing", {}), (VHOST, {"max_frame_size": 511}), (VHOST, {"idle_time_out": 999})],
    ids=["vhost", "frame size", "idle time-out"],
)
def test_a_refused_open_closes_the_socket(dial, vhost, fields):
    assert is_refused(dial(), vhost, **fields)


def test_a_limit_on_connections_holds(broker, dial, new_user):
    user = new_user()
    broker.api.put(f"user-limits/{user}/max-connections", value=0)
    assert is_refused(dial(), VHOST, user, "secret")


def test_an_idle_client_is_sent_empty_frames(dial):
    assert dial().open(VHOST, idle_time_out=1000).read().kind == "empty"


def test_a_channel_beyond_the_limit_closes_the_connection(dial):
    wire = dial().open(VHOST)
    wire.channel = 64
    wire.send("begin", next_outgoing_id=0, incoming_window=1, outgoing_window=1)
    assert wire.condition("close") == "amqp:connection:framing-error"


def test_a_frame_beyond_the_limit_closes_the_connection(wire):
    wire.socket.sendall((wire.opened.max_frame_size + 1).to_bytes(4) + b"\2\0\0\0")
    assert wire.condition("close") == "amqp:connection:framing-error"


@pytest.mark.parametrize("body", [b"\1", b"\0\x53\x14\xc0\x09\x01", b"\0\x53\x13\x45"])
def test_a_malformed_frame_closes_only_its_connection(warrenmq_only, dial, wire, address, body):
    other = dial().open(VHOST).begin()
    other.socket.sendall(frame(body))
    assert other.condition("close") == "amqp:decode-error"
    wire.publish_all(address, [message()])


@pytest.mark.parametrize("kind", ["flow", "transfer"])
def test_an_unknown_handle_ends_only_its_session(wire, address, kind):
    wire.flow(9, 1) if kind == "flow" else wire.transfer(9, message())
    assert wire.condition("end") == "amqp:session:unattached-handle"
    wire.send("end")
    wire.begin().publish_all(address, [message()])


def test_what_is_sent_just_before_a_close_is_not_lost(dial, wire, address):
    handle = wire.sender(address, mode=1)
    for number in range(50):
        wire.transfer(handle, message(number), settled=True)
    wire.send("close")
    wire.expect("close")
    reader = dial().open(VHOST).begin()
    reader.receiver(address, 50)
    assert [reader.take().body for _ in range(50)] == list(range(50))


@pytest.mark.parametrize(("is_receiver", "right"), [(True, "read"), (False, "write")])
def test_a_missing_permission_ends_the_session(dial, new_user, address, is_receiver, right):
    wire = dial().open(VHOST, new_user(**{right: "^$"}), "secret").begin()
    with pytest.raises(AssertionError, match=f"amqp:unauthorized-access.*{right} access to"):
        wire.attach(is_receiver, address)


def test_a_topic_permission_is_checked_for_each_message(broker, dial, new_user):
    user = new_user()
    permission = {"exchange": "amq.topic", "write": "^open", "read": ""}
    broker.api.put(f"topic-permissions/{VHOST}/{user}", **permission)
    wire = dial().open(VHOST, user, "secret").begin()
    handle = wire.sender(None)
    assert wire.publish(handle, message(to="/exchanges/amq.topic/open.x")).kind == "released"
    wire.transfer(handle, message(to="/exchanges/amq.topic/closed"))
    assert wire.condition("end") == "amqp:unauthorized-access"


def test_a_reader_that_loses_its_permission_is_stopped(
    warrenmq_only, broker, dial, new_user, address
):
    user = new_user()
    wire = dial().open(VHOST, user, "secret").begin()
    wire.receiver(address, 1)
    broker.api.put(f"permissions/{VHOST}/{user}", configure="", write="", read="^$")
    assert wire.condition("end") == "amqp:unauthorized-access"
