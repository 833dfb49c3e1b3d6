"""Clients of the stream protocol. They share a stream, and a history, with those of AMQP 0-9-1."""

import socket
import threading
import time
from collections import deque
from contextlib import closing, suppress
from itertools import count
from random import Random

from tests.chaos.history import STREAM_PROTOCOL, Event
from tests.chaos.workload import RECONNECT_S, await_while_advancing, body_of, message_in
from tests.support.messaging import eventually
from tests.support.stream_wire import Code, Key, StreamWire, at_offset, entry, sub_batch

STREAM_PORT = 5552
# A client that roams tries another node once it has heard nothing for this long.
SILENCE_S = 3
# It also moves on by itself, after up to this long.
STAY_MAX_S = 6
STORE_OFFSET_EVERY_S = 0.5
# In chunks. A reader has between this and twice as much.
CREDIT = 20
# How far back a publisher goes when it sends confirmed entries again.
REPEATS_MAX = 30
# Few enough to hold only one of the large bodies.
FRAME_ENTRIES_MAX = 20


class StreamClient:
    """One connection at a time, in a thread: to its `home`, or to any node if it has none."""

    def __init__(self, clients, name, home=None):
        self.clients = clients
        self.name = name
        self.stream = clients.stream
        self.home = home
        self.random = Random(name)
        # Counts up for as long as the broker serves it.
        self.progress = 0
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def is_done(self):
        return self.clients.is_over

    def note(self, kind, message="", offset=-1):
        about = (self.stream, self.session, self.host.name, message, offset, STREAM_PROTOCOL)
        self.clients.workload.events.append(Event(time.monotonic(), kind, *about))

    def stays(self):
        return not self.is_done() and (self.home or time.monotonic() < self._leaves_at)

    def _run(self):
        while not self.is_done():
            self.host = self.home or self.random.choice(self.clients.hosts)
            self.session = f"s{next(self.clients.workload.sessions)}"
            # A refusal fails an assertion.
            with (
                suppress(OSError, EOFError, AssertionError),
                closing(StreamWire(STREAM_PORT, host=self.host.ip, timeout_s=SILENCE_S)) as wire,
            ):
                wire.open("/")
                self.note("connected")
                self._leaves_at = time.monotonic() + self.random.uniform(0, STAY_MAX_S)
                try:
                    if self.home:
                        _wait_while_open(wire.socket)
                    self.serve(wire)
                finally:
                    self.note("disconnected")
            if not self.is_done():
                time.sleep(RECONNECT_S)


def _wait_while_open(connection):
    """A client that timed out would hide a broker that has forgotten it."""
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, SILENCE_S)


class NamedPublisher(StreamClient):
    """Each connection sends again what is unconfirmed, and sometimes what is confirmed too."""

    def __init__(self, clients, name, home=None):
        self._ids, self._numbers = count(1), count(1)
        # By publishing id, the messages of each entry.
        self._unconfirmed = {}
        self._confirmed = deque(maxlen=REPEATS_MAX)
        super().__init__(clients, name, home)

    def is_done(self):
        return super().is_done() or not (self.clients.is_publishing or self._unconfirmed)

    def serve(self, wire):
        assert wire.declare_publisher(0, self.stream, self.name) == Code.OK
        # Not always, since the question itself makes the stream commit.
        if self.random.random() < 0.5:
            code, last_id = wire.sequence(self.name, self.stream)
            assert code == Code.OK
            if self._confirmed and last_id < max(self._confirmed)[0]:
                self.note("forgotten", f"the last id of {self.name}")
        repeats = list(self._confirmed)[self.random.randrange(2 * REPEATS_MAX) :]
        awaited = self._send(wire, dict(repeats) | self._unconfirmed, "resent")
        while True:
            while awaited:
                self._take_answer(wire, awaited)
            # Several frames are in flight, and a fault may come between them.
            for _ in range(self.random.randint(1, 3) if self.clients.is_publishing else 0):
                entries = {next(self._ids): self._new_entry() for _ in range(2)}
                time.sleep(sum(map(len, entries.values())) / self.clients.workload.rate)
                self._unconfirmed |= entries
                awaited |= self._send(wire, entries, "sent")
            if not self.stays():
                return

    def _new_entry(self):
        size = self.random.choice([1, 1, 1, 2, 5])
        return [f"{self.name}/{next(self._numbers)}" for _ in range(size)]

    def _send(self, wire, entries, kind):
        for messages in entries.values():
            for message in messages:
                self.note(kind, message)
        encoded = [(each, self._encoded(entries[each])) for each in sorted(entries)]
        for at in range(0, len(encoded), FRAME_ENTRIES_MAX):
            wire.send_entries(0, dict(encoded[at : at + FRAME_ENTRIES_MAX]))
        return entries

    def _encoded(self, messages):
        bodies = [body_of(message) for message in messages]
        if len(bodies) == 1:
            return entry(bodies[0])
        return sub_batch(bodies, compress=self.random.random() < 0.5)

    def _take_answer(self, wire, awaited):
        # After an error it must begin again: a later id would make the refused ones repeats.
        assert wire.next_key() == Key.CONFIRM
        for each in wire.confirmed(0, 1):
            if awaited.pop(each, None) is None:
                self.note("garbled", f"the answer to id {each} of {self.name}")
            elif messages := self._unconfirmed.pop(each, None):
                self._confirmed.append((each, messages))
                self.clients.workload.confirmed.update(messages)
                self.progress += 1
                for message in messages:
                    self.note("confirmed", message)


class ChunkReader(StreamClient):
    """Reads from the start, and after each reconnection from where it was."""

    kind = "read"

    def serve(self, wire):
        assert wire.subscribe(0, self.stream, at_offset(self.progress), 2 * CREDIT) == Code.OK
        # The first chunk may begin before the offset that was asked for.
        starts = range(self.progress + 1)
        chunks, stored_at = count(1), 0
        while self.stays():
            assert wire.next_key() == Key.DELIVER
            try:
                chunk = wire.chunk()
            except AssertionError:
                self.note("garbled", f"a chunk for {self.name}")
                raise
            if chunk.first_offset not in starts:
                self.note("garbled", f"the chunk at {chunk.first_offset}, out of turn")
            for offset, body in enumerate(chunk.bodies, chunk.first_offset):
                self.note(self.kind, message := message_in(body), offset)
                if not message or body != body_of(message):
                    self.note("garbled", message)
            starts = [chunk.first_offset + len(chunk.bodies)]
            self.progress = max(self.progress, *starts)
            if next(chunks) % CREDIT == 0:
                wire.credit(0, CREDIT)
            if not self.home and time.monotonic() > stored_at + STORE_OFFSET_EVERY_S:
                stored_at = time.monotonic()
                self._store_offset(wire)

    def _store_offset(self, wire):
        """Under a name for this connection, which no late store of an earlier one can set back."""
        wire.store_offset(self.session, self.stream, self.progress - 1)
        code, offset = wire.offset(self.session, self.stream)
        assert code == Code.OK
        self.note("offset stored", self.session, offset)


class Replayer(ChunkReader):
    """Reads what one node has after all the faults, and asks it for the stored offsets."""

    kind = "replayed"

    def __init__(self, clients, home, end, references):
        self._end, self._references = end, list(references)
        super().__init__(clients, f"replayer-{home.hostname}", home)

    def is_done(self):
        return super().is_done() or (self.progress >= self._end and not self._references)

    def serve(self, wire):
        while self._references:
            code, offset = wire.offset(self._references[-1], self.stream)
            assert code in (Code.OK, Code.NO_OFFSET)
            self.note("offset found", self._references.pop(), offset if code == Code.OK else -1)
        super().serve(wire)


class StreamClients:
    """A named publisher and a reader that stay with each node, and two of each that roam."""

    def __init__(self, hosts, workload, stream):
        self.hosts = hosts
        self.workload = workload
        self.stream = stream
        self.is_publishing, self.is_over = True, False
        self._publishers, self._readers = [], []

    def start(self):
        for number, home in enumerate([*self.hosts, None, None]):
            self._publishers.append(NamedPublisher(self, f"named{number}", home))
            self._readers.append(ChunkReader(self, f"reader{number}", home))

    def await_progress(self, timeout_s):
        before = {client: client.progress for client in self._publishers + self._readers}
        for client, progress in before.items():
            eventually(
                lambda client=client, progress=progress: client.progress > progress,
                f"the stream client {client.name} to go on",
                timeout_s,
            )

    def stop_publishing(self, timeout_s):
        """Returns what went wrong."""
        self.is_publishing = False
        late = _still_running(self._publishers, timeout_s)
        return [f"the stream publisher {name} was never confirmed" for name in late]

    def replay(self, events, timeout_s):
        """The events of reading, on each node, all that `events` have seen."""
        end = 1 + max((event.offset for event in events if event.kind == "read"), default=-1)
        references = {event.message for event in events if event.kind == "offset stored"}
        replayers = [Replayer(self, host, end, references) for host in self.hosts]
        _still_running(replayers, timeout_s)
        self.is_over = True
        # A reader may have gone on meanwhile, to where the replay did not.
        later = self.workload.events[len(events) :]
        return [event for event in later if event.kind in ("replayed", "offset found", "garbled")]


def _still_running(clients, timeout_s):
    """Waits for them to end, unless none gets any further for `timeout_s`."""
    await_while_advancing(
        lambda: not any(client.thread.is_alive() for client in clients),
        lambda: sum(client.progress for client in clients),
        timeout_s,
    )
    return [client.name for client in clients if client.thread.is_alive()]
