import struct

from tests.support.brokers import VHOST
from tests.support.messaging import eventually, numbered, unique
from tests.support.stream_wire import (
    FIRST,
    LAST,
    NEXT,
    RESPONSE,
    Code,
    Key,
    array,
    at_offset,
    at_time,
    entry,
    string,
)


def test_each_way_to_start(home_wire, stream):
    wire = home_wire
    wire.fill(stream, *numbered(4))
    starts = {
        FIRST: 0,
        LAST: 3,
        at_offset(2): 2,
        at_time(0): 0,
        at_time(-1): 0,
        NEXT: 4,
        at_offset(4): 4,
        at_offset(2**40): 4,
        at_offset(2**64 - 1): 4,
        at_time(2**50): 4,
    }
    for number, start in enumerate(starts):
        assert wire.subscribe(number, stream, start, credit=1) == Code.OK
    wire.fill(stream, b"4")
    chunks = sorted(wire.chunk() for _ in starts)
    assert [chunk.first_offset for chunk in chunks] == list(starts.values())


def test_a_chunk_takes_a_credit(wire, stream):
    wire.fill(stream, *numbered(4))
    assert wire.subscribe(7, stream, credit=1) == Code.OK
    assert wire.bodies(1) == [b"0"]
    assert not wire.has_got(Key.DELIVER)
    wire.credit(7, 2)
    assert wire.bodies(2) == [b"1", b"2"]
    assert not wire.has_got(Key.DELIVER)


def test_credit_for_no_subscription_is_answered(wire):
    wire.credit(8, 1)
    fields = wire.expect(Key.CREDIT | RESPONSE)
    assert (fields.code(), fields.number("B")) == (Code.NO_SUBSCRIPTION, 8)


def test_a_subscription_has_its_own_id_and_ends_when_told(wire, stream):
    assert wire.subscribe(1, stream) == Code.OK
    assert wire.subscribe(1, stream) == Code.SUBSCRIPTION_EXISTS
    assert wire.unsubscribe(1) == Code.OK
    assert wire.unsubscribe(1) == Code.NO_SUBSCRIPTION
    assert wire.subscribe(2, stream) == Code.OK
    wire.fill(stream, b"only once")
    assert wire.chunk().subscription == 2
    assert not wire.has_got(Key.DELIVER)


def test_the_second_version_of_a_delivery_says_what_is_committed(home_wire, stream):
    home_wire.fill(stream, *numbered(3))
    home_wire.ask(Key.COMMAND_VERSIONS, array([struct.pack(">HHH", Key.DELIVER, 1, 2)]))
    assert home_wire.subscribe(0, stream) == Code.OK
    assert home_wire.chunk().committed_chunk_id == 2


def test_offsets_are_stored_by_name(wire, home_wire, stream):
    assert wire.offset("reader", stream) == (Code.NO_OFFSET, 0)
    for offset in (0, 2**64 - 1, 3):
        wire.store_offset("reader", stream, offset)
        expected = (Code.OK, offset)
        eventually(lambda e=expected: home_wire.offset("reader", stream) == e, "the offset")
    assert wire.offset("another", stream) == (Code.NO_OFFSET, 0)


def test_a_filter_passes_over_chunks(wire, stream):
    assert wire.declare_publisher(0, stream) == Code.OK
    for number, value in enumerate(["apple", "pear", None, "plum", "apple"]):
        wire.publish(0, {number: string(value) + entry(b"%d" % number)}, version=2)

    assert wire.subscribe(0, stream, properties={"filter.0": "apple"}) == Code.OK
    assert wire.bodies(2) == [b"0", b"4"]
    filters = {"filter.0": "plum", "filter.1": "apple", "match-unfiltered": "true"}
    assert wire.subscribe(1, stream, properties=filters) == Code.OK
    assert wire.bodies(4) == [b"0", b"2", b"3", b"4"]


def test_a_reader_that_lags_gets_everything_later(wire, home_wire, stream):
    """More than the sockets' buffers hold."""
    assert wire.subscribe(0, stream) == Code.OK
    bodies = [bytes([65 + number]) * 900_000 for number in range(20)]
    home_wire.fill(stream, *bodies)
    assert wire.bodies(len(bodies)) == bodies


def test_a_single_active_consumer_needs_a_name(wire, stream):
    properties = {"single-active-consumer": "true"}
    assert wire.subscribe(0, stream, properties=properties) == Code.PRECONDITION_FAILED
    assert wire.join(0, stream, "g" * 256) == Code.PRECONDITION_FAILED


def test_consumers_of_a_group_take_over_in_the_order_that_they_came(dial, wire, home_wire, stream):
    wire.fill(stream, *numbered(3))
    first, second, third = dial().open(VHOST), home_wire, wire
    for member in (first, second, third):
        assert member.join(1, stream, "group") == Code.OK
    assert first.consumer_update() == (1, True)
    assert first.bodies(3) == numbered(3)
    assert not second.has_got(Key.CONSUMER_UPDATE)

    first.close()
    assert second.consumer_update(at_offset(2)) == (1, True)
    assert second.bodies(1) == [b"2"]
    assert not third.has_got(Key.CONSUMER_UPDATE)
    assert not third.has_got(Key.DELIVER)

    assert second.unsubscribe(1) == Code.OK
    assert third.consumer_update(at_offset(1)) == (1, True)
    assert third.bodies(2) == [b"1", b"2"]


def test_groups_are_independent_and_nothing_comes_before_the_answer(wire, stream):
    wire.fill(stream, b"0")
    for number in (0, 1):
        assert wire.join(number, stream, f"group-{number}") == Code.OK
        assert wire.consumer_update(None) == (number, True)
        assert not wire.has_got(Key.DELIVER)
        wire.answer_update()
        assert wire.chunk().subscription == number


def test_a_waiting_consumer_is_told_that_credit_is_of_no_use_yet(wire, stream):
    for number in (0, 1):
        assert wire.join(number, stream, "group") == Code.OK
    wire.credit(1, 1)
    fields = wire.expect(Key.CREDIT | RESPONSE)
    assert (fields.code(), fields.number("B")) == (Code.PRECONDITION_FAILED, 1)


def test_a_super_streams_partitions_are_shared_out(wire, home_wire):
    name = unique("super")
    partitions = [f"{name}-0", f"{name}-1"]
    assert wire.create_super_stream(name, partitions, ["0", "1"]) == Code.OK
    for number, partition in enumerate(partitions):
        assert wire.join(number, partition, "group", super_stream=name) == Code.OK
        assert wire.consumer_update() == (number, True)
    for number, partition in enumerate(partitions):
        assert home_wire.join(number, partition, "group", super_stream=name) == Code.OK

    # The next is not told before the one who steps down has had its chance to store an offset.
    assert wire.consumer_update(None) == (1, False)
    assert not home_wire.has_got(Key.CONSUMER_UPDATE)
    wire.answer_update()
    assert home_wire.consumer_update() == (1, True)
    for reader, partition in zip((wire, home_wire), partitions, strict=True):
        reader.fill(partition, partition.encode())
        assert reader.bodies(1) == [partition.encode()]
    assert not wire.has_got(Key.DELIVER)

    assert home_wire.join(2, partitions[1], "group") == Code.PRECONDITION_FAILED
    assert home_wire.unsubscribe(1) == Code.OK
    assert wire.consumer_update() == (1, True)
