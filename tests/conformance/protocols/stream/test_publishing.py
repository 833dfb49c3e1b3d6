from tests.support.brokers import VHOST
from tests.support.messaging import numbered
from tests.support.stream_wire import Code, entry, sub_batch


def test_every_message_is_confirmed_and_kept_in_order(wire, stream):
    bodies = numbered(2000)
    assert wire.declare_publisher(9, stream) == Code.OK
    for start in range(0, len(bodies), 100):
        wire.send_entries(9, {n: entry(bodies[n]) for n in range(start, start + 100)})
    assert wire.confirmed(9, len(bodies)) == list(range(len(bodies)))
    assert wire.subscribe(0, stream, credit=len(bodies)) == Code.OK
    assert wire.bodies(len(bodies)) == bodies


def test_a_message_may_be_empty_or_fill_a_frame(wire, stream):
    bodies = [b"", b"x" * 1_000_000]
    wire.fill(stream, *bodies)
    assert wire.subscribe(0, stream) == Code.OK
    assert wire.bodies(2) == bodies


def test_a_publisher_has_its_own_id_and_name(wire, stream):
    assert wire.declare_publisher(1, stream, "writer") == Code.OK
    assert wire.declare_publisher(1, stream) == Code.PRECONDITION_FAILED
    assert wire.declare_publisher(2, stream, "writer") == Code.PRECONDITION_FAILED
    assert wire.declare_publisher(2, stream, "w" * 256) == Code.PRECONDITION_FAILED
    assert wire.delete_publisher(1) == Code.OK
    assert wire.delete_publisher(1) == Code.NO_PUBLISHER
    assert wire.declare_publisher(2, stream, "writer") == Code.OK


def test_an_undeclared_publisher_gets_an_error_for_each_message(wire):
    wire.send_entries(5, {1: entry(b"a"), 2: sub_batch([b"b", b"c"])})
    assert wire.publish_errors() == (5, {1: Code.NO_PUBLISHER, 2: Code.NO_PUBLISHER})


def test_a_named_publisher_is_deduplicated_across_connections(dial, wire, home_wire, stream):
    assert wire.sequence("writer", stream) == (Code.OK, 0)
    assert wire.declare_publisher(0, stream, "writer") == Code.OK
    wire.publish(0, {0: entry(b"0"), 5: entry(b"5")})
    assert home_wire.sequence("writer", stream) == (Code.OK, 5)

    assert home_wire.declare_publisher(0, stream, "writer") == Code.OK
    highest = 2**64 - 1
    home_wire.publish(0, {3: entry(b"old"), 5: entry(b"again"), highest: entry(b"new")})
    assert wire.sequence("writer", stream) == (Code.OK, highest)
    reader = dial().open(VHOST)
    assert reader.subscribe(0, stream) == Code.OK
    assert reader.bodies(3) == [b"0", b"5", b"new"]


def test_a_publisher_without_a_name_is_not_deduplicated(wire, stream):
    assert wire.declare_publisher(0, stream) == Code.OK
    for _ in range(2):
        wire.publish(0, {1: entry(b"same")})
    assert wire.subscribe(0, stream) == Code.OK
    assert wire.bodies(2) == [b"same"] * 2


def test_sub_entry_batches_come_back_as_they_were_sent(wire, stream):
    batches = [sub_batch([b"a", b"b"]), sub_batch([b"c", b"d", b"e"], compress=True), entry(b"f")]
    assert wire.declare_publisher(0, stream) == Code.OK
    for number, batch in enumerate(batches):
        wire.publish(0, {number: batch})
    assert wire.subscribe(0, stream) == Code.OK
    chunks = [wire.chunk() for _ in batches]
    assert [chunk.entries for chunk in chunks] == batches
    assert [chunk.first_offset for chunk in chunks] == [0, 2, 5]


def test_a_publisher_that_reuses_an_id_gets_no_confirms_of_the_one_before(wire, stream):
    assert wire.declare_publisher(0, stream) == Code.OK
    wire.send_entries(0, {1: entry(b"before")})
    assert wire.delete_publisher(0) == Code.OK
    wire.unread.clear()
    assert wire.declare_publisher(0, stream) == Code.OK
    wire.publish(0, {2: entry(b"after")})
