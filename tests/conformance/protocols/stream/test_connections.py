import struct

import pytest

from tests.support.brokers import VHOST
from tests.support.messaging import eventually, unique
from tests.support.stream_wire import (
    FRAME_MAX,
    RESPONSE,
    Code,
    Key,
    array,
    entry,
    frame,
    sized,
    string,
)


def own_ports(broker, port):
    """Of each core, beside the one that they share."""
    return (
        [str(port + 2 * n) for n in range(1, broker.cores + 1)] if broker.cores > 1 else [str(port)]
    )


def test_the_handshake_says_who_and_where_the_broker_is(broker, wire):
    assert wire.server_properties["version"] == "4.2.5"
    assert wire.server_properties["product"] == ("RabbitMQ" if broker.is_rabbitmq else "WarrenMQ")
    assert "PLAIN" in wire.mechanisms
    assert wire.offered == (FRAME_MAX, 60)
    assert wire.advertised["advertised_host"] == "localhost"
    assert wire.advertised["advertised_port"] in own_ports(broker, broker.ports.stream)


def test_command_versions(wire):
    fields = wire.ask(Key.COMMAND_VERSIONS, array([]))
    assert fields.code() == Code.OK
    versions = dict(fields.array(lambda: (fields.number("H"), fields.take(4))))
    assert versions.pop(Key.PUBLISH) == struct.pack(">HH", 1, 2)
    assert set(versions.values()) == {struct.pack(">HH", 1, 1)}
    assert sorted(versions) == [1, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 22, 23, 24, 25, 28, 29, 30]


def test_a_wrong_password_is_refused(dial):
    wire = dial().greet()
    assert wire.authenticate(password="wrong") == Code.AUTHENTICATION_FAILURE
    assert wire.is_closed_by_broker()


def test_an_unknown_mechanism_is_refused(dial):
    wire = dial().greet()
    assert wire.authenticate(mechanism="GUESSWORK") == Code.NO_MECHANISM
    assert wire.is_closed_by_broker()


def test_a_malformed_secret_is_refused(dial):
    wire = dial().greet()
    response = wire.ask(Key.SASL_AUTHENTICATE, string("PLAIN") + sized(b"no separators"))
    assert response.code() == Code.SASL_ERROR
    assert wire.is_closed_by_broker()


def test_a_vhost_without_permissions_is_refused(dial, new_user):
    wire = dial().greet()
    assert wire.authenticate(new_user(), "secret") == Code.OK
    assert wire.enter("/") == Code.VHOST_REFUSED
    assert wire.is_closed_by_broker()


def test_tls_advertises_its_own_port_and_takes_a_certificate_as_login(broker, dial, new_user):
    context = broker.authority.client_context(broker.authority.issue(new_user()))
    wire = dial(broker.ports.stream_tls, context).greet()
    assert wire.authenticate(mechanism="EXTERNAL") == Code.OK
    assert wire.enter(VHOST) == Code.OK
    assert wire.advertised["advertised_port"] in own_ports(broker, broker.ports.stream_tls)
    stream = unique("stream")
    assert wire.create(stream) == Code.OK
    leader = wire.metadata(stream)[stream].leader
    with_tls = dial(leader[1], context).open(VHOST)
    with_tls.fill(stream, b"secret")
    assert with_tls.subscribe(0, stream) == Code.OK
    assert with_tls.bodies(1) == [b"secret"]


def test_the_client_closes(wire):
    assert wire.ask(Key.CLOSE, struct.pack(">H", Code.OK) + string("bye")).code() == Code.OK
    assert wire.is_closed_by_broker()


def test_heartbeats_come_and_silence_ends_the_connection(dial):
    wire = dial().open(VHOST, heartbeat=1)
    assert wire.expect(Key.HEARTBEAT).rest == b""
    assert wire.is_closed_by_broker()


def test_frames_may_arrive_a_byte_at_a_time(wire, stream):
    assert wire.declare_publisher(0, stream) == Code.OK
    for byte in frame(Key.PUBLISH, b"\0" + array([struct.pack(">Q", 7) + entry(b"slow")])):
        wire.socket.sendall(bytes([byte]))
    assert wire.confirmed(0, 1) == [7]


def test_a_new_secret_is_taken(broker, dial, new_user):
    user = new_user()
    wire = dial().open(VHOST, user, "secret")
    broker.api.put(f"users/{user}", password="another", tags="")
    assert wire.authenticate(user, "another") == Code.OK
    assert wire.metadata() == {}


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"password": "wrong"}, Code.AUTHENTICATION_FAILURE),
        ({"user": "guest", "password": "guest"}, Code.CANNOT_CHANGE_USER),
        ({"mechanism": "AMQPLAIN"}, Code.CANNOT_CHANGE_MECHANISM),
    ],
)
def test_a_bad_new_secret_ends_the_connection(dial, new_user, change, code):
    user = new_user()
    wire = dial().open(VHOST, user, "secret")
    assert wire.authenticate(**{"user": user, "password": "secret"} | change) == code
    assert wire.is_closed_by_broker()


def test_a_new_secret_ends_what_is_no_longer_permitted(broker, dial, new_user, stream):
    user = new_user()
    wire = dial().open(VHOST, user, "secret")
    assert wire.declare_publisher(0, stream) == Code.OK
    broker.api.put(f"permissions/{VHOST}/{user}", configure="^$", write="^$", read="^$")
    assert wire.authenticate(user, "secret") == Code.OK
    assert wire.metadata_update() == (Code.NOT_AVAILABLE, stream)
    assert wire.delete_publisher(0) == Code.NO_PUBLISHER


def test_an_unknown_frame_closes_the_connection(wire):
    wire.send(0x99, b"anything")
    close = wire.expect(Key.CLOSE)
    correlation = close.take(4)
    assert close.code() == Code.UNKNOWN_FRAME
    wire.send(Key.CLOSE | RESPONSE, correlation + struct.pack(">H", Code.OK))
    assert wire.is_closed_by_broker()


@pytest.mark.parametrize(
    "data",
    [
        frame(Key.CREATE, bytes(4) + string("before-login") + array([])),
        frame(Key.OPEN, bytes(4) + string("/")),
        frame(0x99),
    ],
)
def test_a_stranger_who_skips_the_handshake_is_dropped(dial, data):
    wire = dial()
    wire.socket.sendall(data)
    assert wire.is_closed_by_broker()


def test_a_publish_that_is_cut_short_ends_only_its_connection(wire, home_wire, stream):
    assert wire.declare_publisher(0, stream) == Code.OK
    wire.send(Key.PUBLISH, b"\0" + array([bytes(8) + entry(b"cut short")[:-3]]))
    assert wire.is_closed_by_broker()
    home_wire.fill(stream, b"whole")
    assert home_wire.subscribe(0, stream) == Code.OK
    assert home_wire.bodies(1) == [b"whole"]


def test_permissions(dial, new_user, stream):
    wire = dial().open(VHOST, new_user("^$", "^$", "^$"), "secret")
    refusals = [
        wire.create(unique("stream")),
        wire.delete(stream),
        wire.declare_publisher(0, stream),
        wire.subscribe(0, stream),
        wire.sequence("writer", stream)[0],
        wire.offset("reader", stream)[0],
        wire.stats(stream)[0],
        wire.create_super_stream(unique("super"), [unique("part")], ["0"]),
        wire.delete_super_stream(unique("super")),
    ]
    assert set(refusals) == {Code.ACCESS_REFUSED}
    assert wire.metadata(stream)[stream].code == Code.OK


def test_an_offset_is_not_stored_without_read_permission(dial, new_user, wire, stream):
    stranger = dial().open(VHOST, new_user(read="^$"), "secret")
    stranger.store_offset("refused", stream, 1)
    stranger.metadata()
    wire.store_offset("permitted", stream, 1)
    eventually(lambda: wire.offset("permitted", stream) == (Code.OK, 1), "the offset")
    assert wire.offset("refused", stream)[0] == Code.NO_OFFSET


def test_a_queue_limit_counts_streams(broker, dial):
    vhost = unique("limited")
    broker.api.put(f"vhosts/{vhost}")
    broker.api.put(f"permissions/{vhost}/guest", configure=".*", write=".*", read=".*")
    broker.api.put(f"vhost-limits/{vhost}/max-queues", value=1)
    wire = dial().open(vhost)
    assert wire.create_super_stream("both", ["a", "b"], ["a", "b"]) == Code.PRECONDITION_FAILED
    assert wire.create("first") == Code.OK
    assert wire.create("second") == Code.PRECONDITION_FAILED
