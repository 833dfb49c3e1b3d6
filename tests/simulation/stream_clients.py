"""Clients of a simulated stream, and the promises that are checked against what they see."""

from zlib import crc32

from warrenmq.core.forwarding.streams.reader import ChunkSink
from warrenmq.core.streams.entries import ChunkMessages
from warrenmq.core.streams.starts import FIRST, StreamStart

STREAM = "log"


def declare_stream(world, on="a", **arguments):
    table = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
    world.declare(STREAM, on, arguments={"x-queue-type": "stream", **table})


def log_on(world, name):
    streams = world[name].queues.streams
    return streams and streams.store.logs.get(world.placement(STREAM).queue_id)


def files_on(world, name, ending=".chunks"):
    return sorted(file for file in world[name].disk.files if file.endswith(ending))


def answer_of(world, ask, *arguments):
    answers = []
    ask(*arguments, answers.append)
    world.run_until(lambda: answers, f"an answer to {ask.__name__}")
    return answers[0]


class StreamChecker:
    def __init__(self, world, has_retention=False):
        self._world = world
        self.has_retention = has_retention
        self.sent = set()
        self.confirmed = set()
        self.label_at = {}
        self.offset_of = {}

    def note_confirm(self, labels):
        self.confirmed.update(labels)
        self._check_committed(labels[-1], "confirmed")

    def note_read(self, offset, label):
        assert label in self.sent, f"{label} was never published"
        assert self.label_at.setdefault(offset, label) == label, f"offset {offset} has changed"
        assert self.offset_of.setdefault(label, offset) == offset, f"{label} is there twice"

    def note_chunk(self, last_label):
        self._check_committed(last_label, "read")

    def _check_committed(self, label, verb):
        world = self._world
        if self.has_retention:
            return
        for name in world.placement(STREAM).in_sync.keys() - world.checker.harmed:
            assert world[name].disk.holds_durably(label), f"{label} is {verb}, and {name} lacks it"


class Writer:
    """With a reference it is a named publisher, which may repeat itself through any node."""

    def __init__(self, world, checker, reference=""):
        self._world = world
        self._checker = checker
        self.reference = reference
        self._name = reference or f"w{world.next_serial()}"
        self.count = 0
        # A named publisher's ids up to this one are confirmed.
        self.confirmed = 0
        self.pending = []
        self._sizes = {}

    def label(self, number):
        return f"<{self._name}:{number}>".encode()

    def write(self, on, count=1, size=0, filter_values=None):
        """A named publisher sends all again that is not confirmed."""
        first = 1 + (self.confirmed if self.reference else self.count)
        self.count += count
        numbers = list(range(first, self.count + 1))
        labels = [self.label(number) for number in numbers]
        self._checker.sent.update(labels)
        bodies = [
            label + bytes(self._sizes.setdefault(number, size))
            for number, label in zip(numbers, labels, strict=True)
        ]
        entries = b"".join(len(body).to_bytes(4) + body for body in bodies)
        node = self._world[on]
        self.pending.append(node)

        def done(is_stored):
            self.pending.remove(node)
            if is_stored:
                self.confirmed = max(self.confirmed, numbers[-1])
                self._checker.note_confirm(labels)

        node.handle(STREAM).append(
            entries, len(bodies), len(bodies), done, self.reference, numbers, filter_values
        )

    def is_answered(self):
        return not any(node.alive for node in self.pending)


class Reader(ChunkSink):
    def __init__(self, world, checker, on, start=None, credit=1 << 30):
        self._checker = checker
        self._start = start or StreamStart(FIRST)
        self.node = world[on]
        self.offsets = []
        self.labels = []
        self.answers = []
        self.has_ended = False
        self.allows_gaps = checker.has_retention or bool(self._start.filter_values)
        self.reader = self.node.handle(STREAM).read(self, self._start, self.answers.append)
        self.reader.add_credit(credit)

    def take(self, chunk):
        assert self.answers == [None] and self.reader.credit >= 0
        assert chunk.data[:2] == b"\x50\0"
        assert int.from_bytes(chunk.data[32:36]) == crc32(chunk.data[48:])
        if self.offsets:
            gap = chunk.first_offset - self.offsets[-1] - 1
            assert gap == 0 or (gap > 0 and self.allows_gaps), f"a reader jumped by {gap}"
        messages = ChunkMessages(chunk, 0)
        while (entry := messages.take()) is not None:
            self.offsets.append(messages.offset - 1)
            self.labels.append(entry.rstrip(b"\0"))
            self._checker.note_read(self.offsets[-1], self.labels[-1])
        assert messages.offset == chunk.first_offset + chunk.records
        self._checker.note_chunk(self.labels[-1])

    def ended(self):
        self.has_ended = True

    def is_live(self):
        return self.node.alive and not self.has_ended and not any(self.answers)
