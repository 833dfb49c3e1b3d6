import time
from contextlib import suppress

import pytest
from pika.spec import Basic, Channel, Connection, Queue

from tests.conformance.wire import (
    HEARTBEAT,
    PROTOCOL_HEADER,
    decode_table,
    encode_table,
    frame,
    method_frame,
)
from tests.support.brokers import VHOST
from tests.support.messaging import await_depth, publish, unique

LOGIN_REFUSED = (
    "ACCESS_REFUSED - Login was refused using authentication mechanism {}. "
    "For details see the broker logfile."
)


def test_start_describes_the_server(dial):
    wire = dial()
    wire.write(PROTOCOL_HEADER)
    received = wire.next_frame()
    start = received.method
    assert (start.version_major, start.version_minor, start.locales) == (0, 9, b"en_US")
    assert {b"PLAIN", b"AMQPLAIN"} <= set(start.mechanisms.split())

    size = int.from_bytes(received.payload[6:10])
    properties = decode_table(received.payload[10 : 10 + size])
    for name in ("product", "version", "platform", "cluster_name", "copyright", "information"):
        assert properties[name][0] == "S"
    capabilities = [
        "publisher_confirms",
        "exchange_exchange_bindings",
        "basic.nack",
        "consumer_cancel_notify",
        "connection.blocked",
        "consumer_priorities",
        "authentication_failure_close",
        "per_consumer_qos",
        "direct_reply_to",
    ]
    assert properties["capabilities"] == ("F", dict.fromkeys(capabilities, ("t", True)))


def test_tune_offers_the_default_limits(dial):
    wire = dial()
    wire.log_in()
    tune = wire.expect(Connection.Tune)
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131072, 60)


@pytest.mark.parametrize("greeting", [b"GET / HTTP/1.1\r\n\r\n", b"AMQP\x00\x00\x09\x02"])
def test_another_protocol_is_answered_with_ours(dial, greeting):
    wire = dial()
    wire.write(greeting)
    assert wire.read(8) == PROTOCOL_HEADER
    assert wire.frames_until_closed() == []


def test_amqplain_login(dial, broker):
    credentials = broker.parameters.credentials
    table = {
        "LOGIN": ("S", credentials.username.encode()),
        "PASSWORD": ("S", credentials.password.encode()),
    }
    wire = dial()
    wire.log_in("AMQPLAIN", encode_table(table)[4:])
    wire.expect(Connection.Tune)


def test_amqplain_login_with_a_wrong_password(dial, broker):
    table = {"LOGIN": ("S", broker.user.encode()), "PASSWORD": ("S", b"wrong")}
    wire = dial()
    wire.log_in("AMQPLAIN", encode_table(table)[4:])
    assert wire.connection_error() == (403, LOGIN_REFUSED.format("AMQPLAIN"))


@pytest.mark.parametrize("known", [True, False], ids=["wrong password", "unknown user"])
def test_refused_login_does_not_say_which_part_was_wrong(dial, broker, known):
    wire = dial()
    wire.log_in(response=f"\0{broker.user if known else unique('nobody')}\0wrong")
    assert wire.connection_error() == (403, LOGIN_REFUSED.format("PLAIN"))


def test_failed_handshakes_that_end_without_a_reply(dial, broker):
    # One test, because RabbitMQ waits three seconds before it closes each of them.
    unaware, unknown_mechanism, garbled, out_of_order, unasked = (dial() for _ in range(5))
    unaware.log_in(response=f"\0{broker.user}\0wrong", capabilities={})
    unknown_mechanism.log_in("KERBEROS")
    garbled.log_in(response="no separators")
    out_of_order.greet()
    out_of_order.send(Connection.Open(VHOST), 0)
    unasked.greet()
    unasked.send(Connection.SecureOk("an answer to no challenge"), 0)
    for wire in (unaware, unknown_mechanism, garbled, out_of_order, unasked):
        assert wire.frames_until_closed() == []


def test_unknown_vhost(dial):
    wire = dial()
    wire.log_in()
    wire.tune()
    wire.send(Connection.Open("nowhere"), 0)
    assert wire.connection_error() == (530, "NOT_ALLOWED - vhost nowhere not found")


def test_tuning_outside_the_offer_ends_the_connection(dial):
    tunings = [{"frame_max": 4095}, {"frame_max": 131073}, {"channel_max": 2048}]
    wires = [dial() for _ in tunings]
    for wire, tuning in zip(wires, tunings, strict=True):
        wire.log_in()
        wire.tune(**tuning)
        wire.send(Connection.Open(VHOST), 0)
    for wire in wires:
        with suppress(EOFError, ConnectionResetError):
            wire.expect(Connection.Close)


def test_clean_close(wire):
    wire.call(Connection.Close(200, "bye", 0, 0), 0)


def test_a_second_close_that_crosses_the_close_ok_is_answered(wire):
    # Go's client may send one from each of two goroutines, and each waits for its answer.
    for _ in range(2):
        wire.call(Connection.Close(200, "bye", 0, 0), 0)


def test_two_closes_in_a_row_are_both_answered(wire):
    wire.write(method_frame(Connection.Close(200, "bye", 0, 0), 0) * 2)
    for _ in range(2):
        wire.expect(Connection.CloseOk)


def test_what_was_published_just_before_a_close_arrives(wire, channel, queue):
    for _ in range(200):
        wire.publish(queue, b"parting")
    wire.call(Channel.Close(200, "bye", 0, 0))
    wire.call(Connection.Close(200, "bye", 0, 0), 0)
    await_depth(channel, queue, 200)


def test_after_a_connection_error_only_the_close_handshake_counts(wire, channel, queue):
    wire.send(Channel.Open())
    wire.connection_error()
    wire.publish(queue, b"too late")
    wire.send(Connection.CloseOk(), 0)
    assert wire.frames_until_closed() == []
    assert channel.basic_get(queue)[0] is None


def test_update_secret_keeps_the_connection(wire, broker):
    wire.call(Connection.UpdateSecret(broker.parameters.credentials.password, "renewal"), 0)
    wire.call(Basic.Qos())


def test_silent_client_is_dropped_and_one_that_beats_is_kept(dial, channel, queue):
    publish(channel, queue, b"held")
    silent, beating = dial().open(heartbeat=1), dial().open(heartbeat=1)
    silent.call(Basic.Get(queue=queue))
    started = time.monotonic()
    while channel.queue_declare(queue, passive=True).method.message_count == 0:
        assert beating.next_frame() == (HEARTBEAT, 0, b"")
        beating.write(frame(HEARTBEAT, 0, b""))
        assert time.monotonic() - started < 15
    assert time.monotonic() - started > 1
    assert {received.kind for received in silent.frames_until_closed()} == {HEARTBEAT}
    beating.call(Basic.Qos())


def test_frames_may_arrive_a_byte_at_a_time(dial, queue):
    wire = dial()
    wire.write = lambda data: [wire.socket.sendall(bytes([byte])) for byte in data]
    wire.open()
    wire.publish(queue, b"in pieces")
    assert wire.call(Basic.Get(queue=queue)).content.body == b"in pieces"


def test_vhosts_are_separate_and_deleting_one_closes_its_connections(broker, dial, queue):
    vhost = unique("vhost")
    broker.add_vhost(vhost)
    wire = dial()
    wire.log_in()
    wire.tune()
    wire.call(Connection.Open(vhost), 0)
    wire.call(Channel.Open())
    wire.send(Queue.Declare(queue=queue, passive=True))
    missing = wire.channel_error()
    wire.send(Channel.CloseOk())
    broker.ctl("delete_vhost", vhost)
    assert missing == (404, f"NOT_FOUND - no queue '{queue}' in vhost '{vhost}'")
    code, text = wire.connection_error()
    assert code == 320
    assert text.startswith("CONNECTION_FORCED - ") and vhost in text
