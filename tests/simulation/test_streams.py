"""Streams through failovers, restarts and damage."""

import gzip
import tracemalloc

import pytest

from tests.simulation.stream_clients import (
    STREAM,
    Reader,
    StreamChecker,
    Writer,
    answer_of,
    declare_stream,
    files_on,
    log_on,
)
from tests.simulation.stream_run import StreamRun
from tests.simulation.world import World
from warrenmq.core.catalog.checks import check_queue_declare
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.errors import NotFoundError, PreconditionFailedError
from warrenmq.core.forwarding.proxy.consuming import Subscriber
from warrenmq.core.forwarding.proxy.publishing import WINDOW_BYTES
from warrenmq.core.forwarding.streams.reader import FETCHES_MAX
from warrenmq.core.message.tables import to_field
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.core.queues.rules import RELEASE
from warrenmq.core.replication.mirror_link import REFILL_BYTES_MAX
from warrenmq.core.streams.entries import is_well_framed
from warrenmq.core.streams.starts import FIRST, OFFSET, TIMESTAMP, StreamStart

MEBIBYTE = 1 << 20


class Story:
    def __init__(self, names="abc", has_retention=False, **arguments):
        self.world = World(names)
        self.checker = StreamChecker(self.world, has_retention)
        self.writer = Writer(self.world, self.checker, "ann")
        declare_stream(self.world, **arguments)

    def write(self, chunks=1, on="a", size=0, **more):
        for _ in range(chunks):
            self.writer.write(on, 1, size, **more)
            self.world.run_until(self.writer.is_answered, "a confirm")
        assert self.writer.confirmed == self.writer.count

    def read(self, on="a", start=None):
        reader = Reader(self.world, self.checker, on, start)
        self.world.run_until(lambda: reader.reader.is_at_end, "a reader to reach the end")
        self.world.run(50)
        return reader

    def restart(self, name="a"):
        self.world.crash(name)
        self.world.start(name)
        self.await_whole()

    def await_whole(self):
        self.world.run_until(lambda: self.world.is_whole(STREAM), "every copy")

    def ask(self, question, *arguments, on="a"):
        return answer_of(self.world, getattr(self.world[on].handle(STREAM), question), *arguments)


@pytest.mark.parametrize("first", [0, 15])
def test_the_promises_hold_under_random_faults(first):
    checkers = []
    for seed in range(first, first + 15):
        print(f"make simulate ARGS='--streams --replay {seed}'")
        checkers.append(StreamRun(seed).run())
    assert sum(checker.deliveries for checker in checkers) > 500
    assert sum(checker.promotions for checker in checkers) > 10


def test_a_stream_waits_for_the_feature_level():
    world = World("a", level=LEVEL_0_1)
    command = world.declaration(STREAM, "a", arguments={"x-queue-type": "stream"})
    with pytest.raises(PreconditionFailedError, match="a stream needs every node upgraded"):
        check_queue_declare(world.catalog, command.queue)


def test_a_failover_costs_writers_and_readers_only_a_pause():
    story = Story("abcd", initial_cluster_size=3)
    world = story.world
    (outside,) = set("bcd") - set(world.placement(STREAM).mirrors)
    readers = [story.read(name) for name in "bcd"]
    story.write(on=outside)
    story.writer.write(outside)
    world.run(1)
    world.crash("a")
    story.write(on=outside)
    world.run_until(lambda: all(each.offsets == [0, 1, 2] for each in readers), "the readers")


def test_a_deposed_leader_drops_what_was_never_committed():
    story = Story()
    world = story.world
    story.write()
    reader = story.read("a")
    world.isolate("a")
    unconfirmed = Writer(world, story.checker)
    unconfirmed.write("a")
    world.run_until(lambda: world["a"].disk.holds_durably(unconfirmed.label(1)), "its fsync")
    world.run_until(lambda: world.placement(STREAM).leader != "a", "a failover")
    story.write(on="b")
    assert reader.offsets == [0]
    world.crash("a")
    world.recover()
    story.await_whole()
    assert story.read("a").labels == [story.writer.label(1), story.writer.label(2)]
    assert not world["a"].disk.holds_durably(unconfirmed.label(1))


def test_a_new_copy_is_filled_in_bounded_memory():
    story = Story(stream_max_segment_size_bytes=3 * MEBIBYTE)
    world = story.world
    story.write(40, size=MEBIBYTE // 4)
    world.join("d")
    world["d"].disk.slowness_ms = 50
    waiting = []

    def is_filled():
        if log := log_on(world, "d"):
            waiting.append(log.end - log.synced + world.network.unsent_bytes(world["a"])["d"])
        return "d" in world.placement(STREAM).in_sync

    world.run_until(is_filled, "the new copy")
    assert 0 < max(waiting) < REFILL_BYTES_MAX + MEBIBYTE
    assert story.read("d").offsets == list(range(40))


def test_many_readers_on_a_node_without_a_copy_take_turns():
    story = Story("ab", initial_cluster_size=1)
    world = story.world
    story.write(2, size=MEBIBYTE // 8)
    readers = [Reader(world, story.checker, "b") for _ in range(5 * FETCHES_MAX)]
    unsent = []
    while not all(each.offsets == [0, 1] for each in readers):
        assert len(unsent) < 1_000
        unsent.append(world.network.unsent_bytes(world["a"])["b"])
        world.run(1)
    assert 0 < max(unsent) < (FETCHES_MAX + 1) * MEBIBYTE // 4


def test_a_restart_and_a_seek_read_little_of_a_long_stream():
    story = Story("a", stream_max_segment_size_bytes=4 * MEBIBYTE)
    world, disk = story.world, story.world["a"].disk
    story.write(100, size=MEBIBYTE // 16)
    world.run(1_000)
    time_ms = world["a"].wall_ms()
    story.write(3, size=MEBIBYTE // 16)
    sizes, read = [], disk.read

    def counted(name, offset, length):
        data = read(name, offset, length)
        sizes.append(len(data) if name.startswith("stream-") else 0)
        return data

    disk.read = counted
    story.restart()
    assert story.read(start=StreamStart(OFFSET, 101)).offsets == [101, 102]
    assert story.read(start=StreamStart(TIMESTAMP, time_ms)).offsets == [100, 101, 102]
    assert sum(sizes) < 2 * MEBIBYTE


@pytest.mark.parametrize("retention", [{"max_length_bytes": 2_000}, {"max_age": "60s"}])
def test_sequences_and_stored_offsets_outlive_retention(retention):
    story = Story(has_retention=True, stream_max_segment_size_bytes=500, **retention)
    world = story.world
    story.write(2)
    world["b"].handle(STREAM).store_offset("reader", 2**64 - 1)
    for _ in range(10):
        Writer(world, story.checker).write("a", size=500)
        world.run(50)
    assert (story.ask("stats").first_offset > 2) == ("max_age" not in retention)
    world.run(70_000)
    assert all(len(files_on(world, name)) < 4 for name in "abc")
    for name in "abc":
        world.cut_power(name)
    world.recover()
    story.await_whole()
    assert story.ask("query_sequence", "ann") == 2
    assert story.ask("query_offset", "reader") == 2**64 - 1
    assert story.ask("query_offset", "nobody") is None
    story.write()
    assert story.read("c").offsets == list(range(story.ask("stats").first_offset, 13))


def test_tiny_segments_do_not_repeat_a_large_snapshot_with_each_write():
    story = Story("a", stream_max_segment_size_bytes=1)
    log = log_on(story.world, "a")
    for number in range(1_000):
        story.world["a"].handle(STREAM).store_offset(f"{number:0200}", number)
    story.write(2)
    before = log.end
    story.write(20)
    assert log.end - before < 10_000
    story.write(2, size=MEBIBYTE // 4)
    assert log.segments[-1].start > before


def test_filter_values_count_against_the_publishers_window():
    story = Story("a")
    for number in range(WINDOW_BYTES // 60_000 + 1):
        values = [number.to_bytes(60_000)]
        Writer(story.world, story.checker).write("a", filter_values=values)
    handle = story.world["a"].handle(STREAM)
    assert handle.congested
    story.world.run_until(lambda: not handle.congested, "room in the window")


def test_a_policy_changes_the_retention_of_a_running_stream():
    story = Story("a", True, stream_max_segment_size_bytes=100, max_length_bytes=10**9)
    story.write(40, size=100)
    story.world.set_policy({"max-length-bytes": 1})
    story.world.run_until(lambda: len(files_on(story.world, "a")) == 1, "retention")
    assert story.read().offsets == [39]


@pytest.mark.parametrize("tail", ["short", "zeros"])
def test_a_torn_tail_is_cut_off(tail):
    story = Story("a")
    world, disk = story.world, story.world["a"].disk
    story.write(2)
    (name,) = files_on(world, "a")
    size = len(disk.files[name])
    Writer(world, story.checker).write("a", size=100)
    world.run_until(lambda: len(disk.files[name]) > size, "a write")
    world.crash("a")
    disk.files[name][size:] = disk.files[name][size:-1] if tail == "short" else bytes(200)
    story.restart()
    story.write()
    assert story.read().offsets == [0, 1, 2]
    assert not disk.kept_aside


def flip(world, on, label):
    (data,) = [data for data in world[on].disk.files.values() if label in data]
    data[data.index(label)] ^= 1


def test_a_damaged_copy_is_never_read_and_is_refilled(caplog):
    story = Story(stream_max_segment_size_bytes=500)
    world = story.world
    story.write(10, size=100)
    flip(world, "a", story.writer.label(4))
    assert story.read("a").offsets == list(range(10))
    story.await_whole()
    assert world.placement(STREAM).leader != "a"
    assert world["a"].disk.holds_durably(story.writer.label(4))
    world.run_until(lambda: not files_on(world, "a", ".damaged"), "the mark to go")
    assert f"{STREAM!r} in vhost '/': the copy on this node is damaged" in caplog.text
    assert "no intact copy" not in caplog.text


def test_the_only_copy_goes_on_without_what_is_damaged_and_can_be_copied(caplog):
    story = Story("a", True, stream_max_segment_size_bytes=500)
    world = story.world
    story.write(10, size=100)
    flip(world, "a", story.writer.label(4))
    intact = [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert story.read("a").offsets == intact
    assert f"{STREAM!r} in vhost '/': no intact copy can lead" in caplog.text
    world.join("b")
    world.run_until(lambda: "b" in world.placement(STREAM).in_sync, "the new copy")
    story.restart("b")
    story.write()
    assert story.read("b").offsets == [*intact, 10]


def test_a_filter_spares_a_reader_the_other_chunks():
    story = Story("ab", initial_cluster_size=1)
    for values in ([b"red"], None, [b"green", b""], [b"blue", b"red"]):
        story.write(filter_values=values)
    for name in "ab":
        assert story.read(name, StreamStart(FIRST, 0, [b"red"])).offsets == [0, 3]
        assert story.read(name, StreamStart(FIRST, 0, [b"blue"], True)).offsets == [1, 2, 3]


def test_a_deleted_stream_ends_its_clients_and_leaves_no_file():
    story = Story()
    world = story.world
    story.write()
    reader, ends, stream = story.read("b"), [], world["b"].handle(STREAM)
    stream.watch(lambda: ends.append("watcher"))
    world.crash("c")
    world.change(DeleteQueue(stream.queue.id))
    world.recover()
    world.run_until(lambda: not any(files_on(world, n, (".chunks", ".index")) for n in "abc"))
    assert reader.has_ended and ends == ["watcher"] and stream.is_deleted
    assert isinstance(answer_of(world, stream.stats), NotFoundError)


def test_a_restore_keeps_offsets_times_filters_and_names_through_a_failover():
    old = Story("a", True, stream_max_segment_size_bytes=100_000, max_length_bytes=700_000)
    old.write(20, size=50_000)
    old.world.run(1_000)
    time_ms = old.world["a"].wall_ms()
    old.write(filter_values=[b"red"])
    old.world["a"].handle(STREAM).store_offset("reader", 15)
    excerpts = [old.ask("save", 0, 0)]
    kept = list(old.read().offsets)
    old.write()
    while (last := excerpts[-1]).position < last.end:
        excerpts.append(old.ask("save", last.position, last.end))
    assert kept[0] > 0 and len(excerpts) > 2

    new, position = Story(), 0
    new.checker = old.checker
    new.world.run(5_000)
    for excerpt in excerpts:
        answers = []
        new.world["b"].handle(STREAM).load(7, position, excerpt.data, answers.append)
        if excerpt is excerpts[1]:
            new.world.run(3)
            new.world.crash("a")
        new.world.run_until(lambda answers=answers: answers, "an excerpt to be loaded")
        position += excerpt.messages
        assert answers == [position]
    assert new.read("c").offsets == kept
    assert new.ask("stats", on="c").first_offset == kept[0]
    assert new.read("c", StreamStart(TIMESTAMP, time_ms)).offsets == [20]
    assert new.read("c", StreamStart(FIRST, 0, [b"red"])).offsets == [20]
    tracking = new.ask("tracking", on="c")
    assert (tracking.sequences, tracking.offsets) == ({"ann": 21}, {"reader": 15})
    assert new.ask("load", 8, 0, excerpts[0].data, on="c") is None


@pytest.mark.parametrize(
    ("entries", "count", "records", "expected"),
    [
        (b"\0\0\0\1a" + b"\x80\0\2" + bytes(8), 2, 3, True),
        (b"\0\0\0\1a", 2, 2, False),
        (b"\0\0\0\1a", 1, 2, False),
        (b"\0\0\0\2a", 1, 1, False),
        (b"\0\0\0\0a", 1, 1, False),
        (b"\x80\0\2\0\0", 1, 2, False),
    ],
)
def test_a_saved_chunk_must_be_what_it_says(entries, count, records, expected):
    assert is_well_framed(entries, count, records) is expected


class Taker(Subscriber):
    def __init__(self, world, start, unwanted=(), on="a"):
        self.bodies, self.events, self.unwanted = [], [], unwanted
        self.has_room = True
        arguments = {"x-stream-offset": to_field(start)}
        stream = world[on].handle(STREAM)
        self.subscription = stream.subscribe_with(
            self, ConsumerOptions("tag"), arguments, self.events.append
        )

    def accepts(self, message):
        return message.body not in self.unwanted

    def deliver(self, message, receipt, redelivered):
        if self.has_room:
            self.bodies.append(message.body)
        else:
            self.events.append("released")
            receipt.settle(RELEASE)

    def cancelled(self):
        self.events.append("cancelled")

    def credit_wanted(self):
        self.events.append("wanted")

    def credit_returned(self):
        self.events.append("returned")


def write_sub_batch(story, codec, pack, *bodies):
    plain = b"".join(len(body).to_bytes(4) + body for body in bodies)
    data = pack(plain)
    sizes = len(bodies).to_bytes(2) + len(plain).to_bytes(4) + len(data).to_bytes(4)
    assert story.ask("append", bytes([0x80 | codec << 4]) + sizes + data, 1, len(bodies))


def test_a_consumer_gets_the_messages_of_sub_batches():
    story = Story("a")
    write_sub_batch(story, 0, bytes, b"a", b"b")
    write_sub_batch(story, 1, gzip.compress, b"c", b"d")
    write_sub_batch(story, 2, bytes, b"e")
    taker = Taker(story.world, 1)
    taker.subscription.set_credit(10)
    story.world.run_until(lambda: "cancelled" in taker.events, "the codec that it lacks")
    assert taker.bodies == [b"b", b"c", b"d"]


def test_a_released_message_comes_next_and_a_loan_ends_with_the_stream():
    story = Story("a")
    world = story.world
    write_sub_batch(story, 0, bytes, b"a", *[b"x"] * 1_000, b"b")
    taker = Taker(world, "first", unwanted=[b"x"])
    taker.has_room = False
    taker.subscription.set_credit(1)
    world.run_until(lambda: "released" in taker.events, "a delivery")
    taker.has_room = True
    taker.subscription.set_on_demand(True)
    world.run_until(lambda: "wanted" in taker.events, "a request for credit")
    taker.subscription.lend(5)
    taker.subscription.when_exhausted(lambda: taker.events.append(list(taker.bodies)))
    world.run_until(lambda: "returned" in taker.events, "the loan's end")
    assert taker.events[-1] == [b"a", b"b"]


@pytest.mark.parametrize(
    ("on", "consumers", "codec", "size"), [("a", 100, 0, 100_000), ("b", 5, 1, 2 * MEBIBYTE)]
)
def test_consumers_share_a_budget_for_what_they_read_ahead(on, consumers, codec, size):
    story = Story("ab", initial_cluster_size=1)
    world, bodies = story.world, [bytes([65 + number]) * size for number in range(10)]
    for batch in (bodies[:5], bodies[5:]):
        write_sub_batch(story, codec, gzip.compress if codec else bytes, *batch)

    class Sampler(Taker):
        def deliver(self, message, receipt, redelivered):
            self.bodies.append(message.body[:1])

    def take(credit, total):
        for taker in takers:
            taker.subscription.set_credit(credit)
        world.run_until(lambda: all(len(taker.bodies) == total for taker in takers), "deliveries")

    tracemalloc.start()
    try:
        takers = [Sampler(world, "first", on=on) for _ in range(consumers)]
        take(1, 1)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 48 * MEBIBYTE
    take(2, 3)
    take(100, 10)
    write_sub_batch(story, 0, bytes, b"Z")
    take(100, 11)
    assert {b"".join(taker.bodies) for taker in takers} == {b"ABCDEFGHIJZ"}
