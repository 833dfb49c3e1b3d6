"""One seed's story of a stream: writers and readers under random faults, then the reckoning."""

from itertools import pairwise
from random import Random

from tests.simulation.faults import Faults
from tests.simulation.stream_clients import (
    STREAM,
    Reader,
    StreamChecker,
    Writer,
    answer_of,
    declare_stream,
    files_on,
)
from tests.simulation.world import World
from warrenmq.core.catalog.records import Placement
from warrenmq.core.streams.starts import FIRST, LAST, NEXT, OFFSET, StreamStart

STEPS = 120


class StreamFaults(Faults):
    def _harm_disk(self):
        world = self.world
        if self.random.random() < 0.3:
            return super()._harm_disk()
        if world.checker.harmed or (name := self._victim()) is None:
            return None
        world.checker.harmed.add(name)
        disk = world[name].disk
        harm = self.random.choice([".chunks", ".chunks", ".index", "lose a segment"])
        if self.random.random() < 0.6:
            world.crash(name)
        if harm.startswith("."):
            disk.rot(harm)
        elif older := files_on(world, name)[:-1]:
            disk.lose(self.random.choice(older))
        if not world[name].alive and self.random.random() < 0.5:
            self._black_out()
        return f"{name}: {harm}"


class StreamRun:
    def __init__(self, seed, narrate=lambda line: None):
        random = self.random = Random(seed)
        self._narrate = narrate
        world = self.world = World(random.choice(["abc", "abc", "abcd", "abcde"]), seed)
        world.network.slowness_ms = random.choice([1, 3, 20])
        world.catalog.watch(self._tell_of_placements)
        self._faults = StreamFaults(world, random)
        self.checker = StreamChecker(world, has_retention=random.random() < 0.3)
        self._named = [Writer(world, self.checker, name) for name in ("ann", "bob")]
        self._unnamed = {}
        self._readers = []
        self._large_share = random.choice([0, 0, 0.1])
        # The last offset that was stored, and the last that is known to be committed.
        self._stored = self._stored_for_sure = 0

    def run(self):
        self._set_up()
        for _ in range(STEPS):
            self._step()
        self._reckon()
        self.world.checker.sent = self.checker.sent
        self.world.checker.deliveries = sum(len(each.offsets) for each in self._readers)
        return self.world.checker

    def _set_up(self):
        random = self.random
        arguments = {"stream_max_segment_size_bytes": random.choice([300, 5_000, 600_000, 10**8])}
        sizes = [0, 3] if self._faults.keeps_policy else [0, 1, 2, 3]
        if size := random.choice(sizes):
            arguments["initial_cluster_size"] = size
        if self.checker.has_retention:
            arguments |= random.choice([{"max_length_bytes": 4_000}, {"max_age": "3s"}])
        self.world.checker.floor = min(2, size or 2)
        self._tell(f"a stream with {arguments}")
        declare_stream(self.world, random.choice(list(self.world.nodes)), **arguments)

    def _step(self):
        random = self.random
        roll = random.random()
        if roll < 0.13:
            for _ in range(random.choice([0, 2])):
                self._through_a_node(self._write)
                self.world.run(random.randint(0, self.world.network.slowness_ms))
            self._do(self._faults.next_fault())
        elif roll < 0.25:
            self._do(self._faults.repair)
        else:
            actions = [self._write, self._read, self._track]
            self._through_a_node(random.choices(actions, [6, 2, 1])[0])
        self.world.run(random.choice([0, 0, 1, 1, 2, 3, 5, 8, 15, 40, 150, 700, 2500]))

    def _through_a_node(self, action):
        nodes = [node for node in self.world.serving() if ("/", STREAM) in node.catalog.queues]
        if nodes:
            action(self.random.choice(nodes))

    def _write(self, node):
        random = self.random
        if node not in self._unnamed:
            self._unnamed[node] = Writer(self.world, self.checker)
        writer = random.choice([*self._named, self._unnamed[node]])
        size = 50_000 if random.random() < self._large_share else random.choice([0, 100])
        writer.write(node.name, random.randint(1, 4), size)

    def _read(self, node):
        random = self.random
        live = [each for each in self._readers if each.is_live() and each.node.is_running]
        if live and random.random() < 0.7:
            reader = random.choice(live).reader
            random.choice([reader.pause, reader.resume, lambda: reader.add_credit(5)])()
        elif len(live) < 6:
            kind = random.choice([FIRST, LAST, NEXT, OFFSET])
            start = StreamStart(kind, random.randint(0, len(self.checker.label_at)))
            credit = random.choice([1, 1 << 30])
            self._readers.append(Reader(self.world, self.checker, node.name, start, credit))

    def _track(self, node):
        stream, writer = node.handle(STREAM), self.random.choice(self._named)
        confirmed = writer.confirmed

        def check_sequence(sequence):
            if not isinstance(sequence, Exception):
                assert confirmed <= (sequence or 0) <= writer.count, "a sequence went back"

        stream.query_sequence(writer.reference, check_sequence)
        number = self._stored = self._stored + 1

        def synced(error):
            if error is None:
                self._stored_for_sure = max(self._stored_for_sure, number)

        stream.store_offset(f"reader {number}", number)
        stream.sync(synced)

    def _do(self, action):
        subject = action()
        if subject is not None:
            self._tell(f"{action.__name__.lstrip('_')} {subject}")

    def _tell(self, line):
        self._narrate(f"{self.world.time.now:>7} ms {line}")

    def _tell_of_placements(self, changes):
        for _, new in changes:
            if isinstance(new, Placement):
                self._tell(f"  epoch {new.epoch}, led by {new.leader!r}, {new.in_sync}")

    def _reckon(self):
        world, writers = self.world, [*self._named, *self._unnamed.values()]
        self._tell("faults end")
        world.run_until(self._is_whole, "every copy to be in sync")
        world.run_until(lambda: all(map(Writer.is_answered, writers)), "writes to be answered")
        for writer in self._named:
            while not writer.count or writer.confirmed < writer.count:
                world.run_until(self._is_whole, "every copy to be in sync")
                writer.write("a")
                world.run_until(writer.is_answered, "a last write")
        stream = world["a"].handle(STREAM)
        last = answer_of(world, stream.stats).committed_offset
        whole = [Reader(world, self.checker, name) for name in world.nodes]
        for each in self._readers:
            each.reader.resume()
            each.reader.add_credit(1 << 30)
        waited_for = [*whole, *(each for each in self._readers if each.offsets)]
        world.run_until(
            lambda: all(not each.is_live() or each.reader.is_at_end for each in waited_for),
            "readers to reach the end",
        )
        if not self.checker.has_retention:
            world.run_until(
                lambda: all(
                    not each.is_live() or each.offsets[-1:] == [last] for each in waited_for
                ),
                "readers to have all",
            )
            for each in whole:
                assert not self.checker.confirmed - set(each.labels), "a confirmed message is lost"
        self._check_order(writers)
        self._check_tracking(stream)
        world.run_until(self._are_copies_alike, "every copy to have the same records")

    def _is_whole(self):
        return self._faults.all_recovered() and self.world.is_whole(STREAM)

    def _check_order(self, writers):
        for writer in writers:
            labels = map(writer.label, range(1, writer.count + 1))
            offsets = [at for label in labels if (at := self.checker.offset_of.get(label))]
            assert all(a < b for a, b in pairwise(offsets)), "a writer's order has changed"

    def _check_tracking(self, stream):
        tracking = answer_of(self.world, stream.tracking)
        assert tracking.sequences == {each.reference: each.count for each in self._named}
        if number := self._stored_for_sure:
            assert tracking.offsets[f"reader {number}"] == number

    def _are_copies_alike(self):
        world, placement = self.world, self.world.placement(STREAM)
        holders = {placement.leader, *placement.mirrors}
        if not self._is_whole() or any(files_on(world, n) for n in world.nodes.keys() - holders):
            return False
        copies = [
            [world[name].disk.files[file] for file in files_on(world, name)]
            for name in holders - world.checker.harmed
        ]
        return all(copy == copies[0] for copy in copies)
