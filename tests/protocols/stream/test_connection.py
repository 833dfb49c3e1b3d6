"""What a real client cannot bring about on demand: limits, slow backends, alarms and time."""

import struct

import pytest

from tests.protocols.amqp091.test_backends import Backend, Rights
from tests.support.stream_bench import StreamBench
from tests.support.stream_wire import Code, Key, array, entry, frame, sized, string, sub_batch
from warrenmq.core.broker.principal import Principal
from warrenmq.protocols.stream.consumer_updates import ANSWER_MS
from warrenmq.protocols.stream.frames import OFFSETS_IN_ALARM_MAX

MIB = 1024 * 1024


@pytest.fixture
def backend():
    return Backend()


@pytest.fixture
def bench(backend):
    return StreamBench(authenticator=backend, max_message_size=2 * MIB)


@pytest.fixture
def wire(bench):
    wire = bench.open()
    assert wire.create("s") == wire.declare_publisher(0, "s") == Code.OK
    return wire


def publish_frame(*entries, count=None):
    items = b"".join(bytes(8) + each for each in entries)
    return frame(Key.PUBLISH, b"\0" + struct.pack(">I", count or len(entries)) + items)


@pytest.mark.parametrize(
    ("data", "code", "reason"),
    [
        (struct.pack(">IHH", MIB + 1, Key.PUBLISH, 1), Code.FRAME_TOO_LARGE, "may have 1048576"),
        (publish_frame(count=65_536), Code.FRAME_TOO_LARGE, "may have 65535"),
        (publish_frame(entry(b"a"), count=2), Code.UNKNOWN_FRAME, "middle of a message"),
        (publish_frame(entry(b"a"), entry(b"b"), count=1), Code.UNKNOWN_FRAME, "more messages"),
        (publish_frame(sub_batch([b"a"])[:9]), Code.UNKNOWN_FRAME, "middle of a message"),
        (frame(Key.PUBLISH, version=3), Code.UNKNOWN_FRAME, "unknown version 3"),
        (frame(Key.CREDIT, b"\0"), Code.UNKNOWN_FRAME, "too short"),
        (frame(Key.DELETE, bytes(4) + string(b"\xff")), Code.UNKNOWN_FRAME, "not UTF-8"),
        (frame(Key.METADATA, bytes(4) + b"\0\1\0\0"), Code.UNKNOWN_FRAME, "may have 10000"),
        (bytes(8), Code.UNKNOWN_FRAME, "no room for its key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_named_and_stores_nothing(bench, wire, data, code, reason):
    wire.sendall(data)
    close = wire.expect(Key.CLOSE)
    assert (close.take(4) and close.code(), reason in close.string()) == (code, True)
    assert wire.is_closed_by_broker()
    assert bench.open().stats("s")[1]["committed_offset"] == -1


def test_a_stranger_may_send_only_small_frames_and_not_for_long(bench):
    large, slow = bench.dial_stream(), bench.dial_stream().greet()
    large.sendall(struct.pack(">IHH", 8193, Key.PEER_PROPERTIES, 1))
    assert (large.is_closed, slow.is_closed) == (True, False)
    assert slow.is_closed_by_broker()
    assert large.unread == slow.unread == []


def test_only_the_messages_that_are_too_large_are_refused(bench):
    wire = bench.dial_stream().greet()
    assert wire.authenticate() == wire.enter("/", frame_max=64 * MIB) == Code.OK
    assert wire.create("s") == wire.declare_publisher(0, "s") == Code.OK
    inflates_too_far = struct.pack(">BHI", 0x90, 1, 2 * MIB + 1) + sized(b"small")
    too_large = {1: entry(bytes(2 * MIB)), 2: inflates_too_far, 3: sub_batch([])}
    wire.send_entries(0, too_large | {4: entry(b"fits")})
    assert wire.publish_errors() == (0, dict.fromkeys(too_large, Code.PRECONDITION_FAILED))
    assert wire.confirmed(0, 1) == [4]
    assert bench.broker.intake.medium.used == bench.broker.intake.big.used == 0


def test_a_loopback_user_has_a_code_of_its_own(bench, backend):
    backend.principal = Principal("guest", (), backend.rights)
    assert bench.dial_stream(loopback=False).greet().authenticate() == Code.LOOPBACK_ONLY


def test_an_alarm_holds_publishers_but_not_consumers(bench, wire):
    wire.publish(0, {1: entry(b"before")})
    bench.service.set_blocked("low on disk")
    wire.send_entries(0, {2: entry(b"held")})
    reader = bench.open()
    assert reader.declare_publisher(0, "s") == Code.PRECONDITION_FAILED
    assert reader.subscribe(0, "s") == Code.OK
    assert reader.bodies(1) == [b"before"]
    bench.clock.run(1_000)
    assert not reader.has_got(Key.DELIVER)
    assert wire.connection.row()["state"] == "blocked"
    bench.service.set_blocked(None)
    assert (wire.confirmed(0, 1), reader.bodies(1)) == ([2], [b"held"])


def test_an_alarm_lets_only_so_many_offsets_be_stored(bench, wire):
    reader = bench.open()
    bench.service.set_blocked("low on disk")
    bench.broker.offsets_in_alarm = OFFSETS_IN_ALARM_MAX - 1
    for offset in (1, 2):
        wire.store_offset("reader", "s", offset)
    bench.clock.run(1_000)
    assert reader.offset("reader", "s") == (Code.OK, 1)
    assert wire.connection.row()["state"] == "blocked"
    bench.service.set_blocked(None)
    assert wire.offset("reader", "s") == (Code.OK, 2)


def test_commands_wait_in_order_for_a_slow_permission(bench, backend, wire):
    backend.rights.slow = True
    wire.send(Key.DECLARE_PUBLISHER, bytes(4) + b"\1" + string("") + string("s"))
    wire.send_entries(1, {7: entry(b"right behind")})
    bench.clock.run(1_000)
    assert not wire.is_read
    backend.rights.answer(bench)
    assert wire.confirmed(1, 1) == [7]


def test_a_login_ends_when_it_expires_unless_it_is_renewed(bench, backend):
    backend.principal = Principal("app", (), Rights(), expires_at_ms=bench.clock.now + 5_000)
    lapsing, renewing = bench.open(), bench.open()
    assert renewing.create("s") == renewing.subscribe(0, "s") == Code.OK
    backend.principal = Principal("app", (), Rights("s"), expires_at_ms=bench.clock.now + 60_000)
    assert renewing.authenticate() == Code.OK
    assert renewing.metadata_update() == (Code.NOT_AVAILABLE, "s")
    bench.clock.run(6_000)
    assert (lapsing.is_closed, renewing.is_closed) == (True, False)


def test_a_reader_that_stalls_costs_one_chunk_whatever_its_credit(bench, wire):
    bodies = [bytes([65 + number]) * 600_000 for number in range(4)]
    wire.fill("s", *bodies)
    reader = bench.open()
    for number in range(8):
        assert reader.subscribe(number, "s", credit=0) == Code.OK
    reader.is_reading = False
    for number in range(8):
        reader.credit(number, 1000)
    bench.clock.run(1_000)
    assert 0 < bench.broker.unsent.of(False, 0).used < MIB
    reader.read_on()
    chunks = [reader.chunk() for _ in range(32)]
    for number in range(8):
        assert [each.bodies[0] for each in chunks if each.subscription == number] == bodies


def test_a_flood_of_commands_is_spread_over_turns(bench, wire):
    wire.sendall(frame(Key.HEARTBEAT) * 10_000)
    assert not wire.is_read
    assert len(wire.metadata(*map(str, range(500)))) == 500


def test_a_consumer_that_does_not_answer_loses_its_turn(bench, wire):
    silent = bench.open()
    assert silent.join(0, "s", "group") == wire.join(0, "s", "group") == Code.OK
    bench.clock.run(ANSWER_MS + 1)
    assert silent.is_closed
    assert wire.consumer_update() == (0, True)


def test_a_super_stream_is_finished_when_its_client_has_gone(bench, wire):
    lists = array(map(string, ["a", "b"])) * 2
    wire.send(Key.CREATE_SUPER_STREAM, bytes(4) + string("both") + lists + array([]))
    wire.close()
    bench.clock.run(1_000)
    assert bench.open().partitions("both") == (Code.OK, ["a", "b"])
