"""The stream protocol over a bare socket, so that a test sees every frame and every code."""

import gzip
import socket
import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

from tests.support.messaging import PATIENCE_S

Key = IntEnum(
    "Key",
    """DECLARE_PUBLISHER PUBLISH CONFIRM PUBLISH_ERROR QUERY_SEQUENCE DELETE_PUBLISHER SUBSCRIBE
    DELIVER CREDIT STORE_OFFSET QUERY_OFFSET UNSUBSCRIBE CREATE DELETE METADATA METADATA_UPDATE
    PEER_PROPERTIES SASL_HANDSHAKE SASL_AUTHENTICATE TUNE OPEN CLOSE HEARTBEAT ROUTE PARTITIONS
    CONSUMER_UPDATE COMMAND_VERSIONS STATS CREATE_SUPER_STREAM DELETE_SUPER_STREAM""",
)
Code = IntEnum(
    "Code",
    """OK NO_STREAM SUBSCRIPTION_EXISTS NO_SUBSCRIPTION STREAM_EXISTS NOT_AVAILABLE NO_MECHANISM
    AUTHENTICATION_FAILURE SASL_ERROR SASL_CHALLENGE LOOPBACK_ONLY VHOST_REFUSED UNKNOWN_FRAME
    FRAME_TOO_LARGE INTERNAL_ERROR ACCESS_REFUSED PRECONDITION_FAILED NO_PUBLISHER NO_OFFSET
    CANNOT_CHANGE_MECHANISM CANNOT_CHANGE_USER""",
)
RESPONSE = 0x8000
FRAME_MAX = 1024 * 1024
AS_SUBSCRIBED, FIRST, LAST, NEXT = (struct.pack(">H", kind) for kind in range(4))


def at_offset(offset):
    return struct.pack(">HQ", 4, offset)


def at_time(timestamp_ms):
    return struct.pack(">Hq", 5, timestamp_ms)


def string(text):
    if text is None:
        return b"\xff\xff"
    raw = text.encode() if isinstance(text, str) else text
    return struct.pack(">H", len(raw)) + raw


def sized(data):
    return struct.pack(">I", len(data)) + data


def array(items):
    items = list(items)
    return struct.pack(">I", len(items)) + b"".join(items)


def pairs(mapping):
    return array(string(key) + string(str(value)) for key, value in mapping.items())


def frame(key, content=b"", version=1):
    return sized(struct.pack(">HH", key, version) + content)


def entry(body):
    """An AMQP 1.0 message of one data section, as a publisher sends it."""
    return sized(b"\x00\x53\x75\xb0" + sized(body))


def sub_batch(bodies, compress=False):
    plain = b"".join(map(entry, bodies))
    start = struct.pack(">BHI", 0x90 if compress else 0x80, len(bodies), len(plain))
    return start + sized(gzip.compress(plain) if compress else plain)


class Fields:
    def __init__(self, data):
        self.rest = data

    def take(self, size):
        assert size <= len(self.rest)
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def number(self, kind):
        return struct.unpack(f">{kind}", self.take(struct.calcsize(f">{kind}")))[0]

    def code(self):
        return Code(self.number("H"))

    def string(self):
        return self.take(self.number("H")).decode()

    def array(self, item):
        return [item() for _ in range(self.number("I"))]

    def pairs(self):
        return dict(self.array(lambda: (self.string(), self.string())))


class Chunk(NamedTuple):
    subscription: int
    first_offset: int
    timestamp_ms: int
    entries: bytes
    # Each is the last data section of its message.
    bodies: list[bytes]
    # Only in version 2 of the frame.
    committed_chunk_id: int | None


class Location(NamedTuple):
    code: Code
    # Each is a host and a port.
    leader: tuple[str, int] | None
    replicas: list[tuple[str, int]]


def _messages_in(entries):
    fields = Fields(entries)
    while fields.rest:
        if fields.rest[0] & 0x80:
            kind, _, _ = fields.number("B"), fields.number("H"), fields.number("I")
            data = fields.take(fields.number("I"))
            yield from _messages_in(gzip.decompress(data) if kind & 0x70 else data)
        else:
            yield fields.take(fields.number("I"))


def _body_of(message):
    section = message[message.rindex(b"\x00\x53\x75") + 3 :]
    return section[2:] if section[0] == 0xA0 else section[5:]


class StreamWire:
    def __init__(self, port, tls=None, host="127.0.0.1", timeout_s=PATIENCE_S):
        self.socket = socket.create_connection((host, port), timeout=timeout_s)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self._input = self.socket.makefile("rb")
        self._last_correlation = 0
        # What came while another kind of frame was awaited: key, version and content.
        self.unread = []
        self.name = "{}:{} -> {}:{}".format(*self.socket.getsockname(), host, port)

    def close(self):
        self._input.close()
        self.socket.close()

    # Frames.

    def send(self, key, content=b"", version=1):
        self.socket.sendall(frame(key, content, version))

    def _receive(self):
        try:
            size = self._input.read(4)
        except ConnectionResetError:
            size = b""
        if not size:
            raise EOFError("the broker has closed the socket")
        data = self._input.read(int.from_bytes(size))
        if len(size) < 4 or len(data) < int.from_bytes(size):
            raise EOFError("the broker has closed the socket in the middle of a frame")
        self.unread.append((*struct.unpack_from(">HH", data), data[4:]))

    def _next(self, key):
        while not (found := [each for each in self.unread if each[0] == key]):
            self._receive()
        self.unread.remove(found[0])
        return found[0][1], Fields(found[0][2])

    def next_key(self):
        """Of the oldest unread frame, which stays unread."""
        if not self.unread:
            self._receive()
        return self.unread[0][0]

    def expect(self, key):
        return self._next(key)[1]

    def ask(self, key, content=b""):
        """The response, from after its correlation id."""
        self._last_correlation += 1
        self.send(key, struct.pack(">I", self._last_correlation) + content)
        response = self.expect(key | RESPONSE)
        assert response.number("I") == self._last_correlation
        return response

    def has_got(self, key):
        """Whether such a frame came before the answer to a request that is sent now."""
        self.metadata()
        return any(each[0] == key for each in self.unread)

    def is_closed_by_broker(self):
        try:
            while True:
                self._receive()
        except EOFError:
            return True

    # The handshake.

    def greet(self, **properties):
        response = self.ask(Key.PEER_PROPERTIES, pairs(properties))
        assert response.code() == Code.OK
        self.server_properties = response.pairs()
        response = self.ask(Key.SASL_HANDSHAKE)
        assert response.code() == Code.OK
        self.mechanisms = response.array(response.string)
        return self

    def authenticate(self, user="guest", password="guest", mechanism="PLAIN"):
        secret = f"\0{user}\0{password}".encode() if mechanism == "PLAIN" else b""
        return self.ask(Key.SASL_AUTHENTICATE, string(mechanism) + sized(secret)).code()

    def enter(self, vhost, heartbeat=0, frame_max=FRAME_MAX):
        tune = self.expect(Key.TUNE)
        self.offered = tune.number("I"), tune.number("I")
        self.send(Key.TUNE, struct.pack(">II", frame_max, heartbeat))
        response = self.ask(Key.OPEN, string(vhost))
        code = response.code()
        self.advertised = response.pairs() if code == Code.OK else {}
        return code

    def open(self, vhost, user="guest", password="guest", heartbeat=0, **properties):
        assert self.greet(**properties).authenticate(user, password) == Code.OK
        assert self.enter(vhost, heartbeat) == Code.OK
        return self

    # Streams.

    def create(self, stream, arguments=None):
        return self.ask(Key.CREATE, string(stream) + pairs(arguments or {})).code()

    def delete(self, stream):
        return self.ask(Key.DELETE, string(stream)).code()

    def metadata(self, *streams):
        fields = self.ask(Key.METADATA, array(map(string, streams)))
        nodes = dict(
            fields.array(lambda: (fields.number("H"), (fields.string(), fields.number("I"))))
        )

        def location():
            name, code, leader = fields.string(), fields.code(), nodes.get(fields.number("H"))
            return name, Location(code, leader, fields.array(lambda: nodes[fields.number("H")]))

        return dict(fields.array(location))

    def stats(self, stream):
        fields = self.ask(Key.STATS, string(stream))
        return fields.code(), dict(fields.array(lambda: (fields.string(), fields.number("q"))))

    def metadata_update(self):
        fields = self.expect(Key.METADATA_UPDATE)
        return fields.code(), fields.string()

    def create_super_stream(self, name, partitions, keys, arguments=None):
        lists = array(map(string, partitions)) + array(map(string, keys))
        content = string(name) + lists + pairs(arguments or {})
        return self.ask(Key.CREATE_SUPER_STREAM, content).code()

    def delete_super_stream(self, name):
        return self.ask(Key.DELETE_SUPER_STREAM, string(name)).code()

    def partitions(self, name):
        fields = self.ask(Key.PARTITIONS, string(name))
        return fields.code(), fields.array(fields.string)

    def route(self, key, name):
        fields = self.ask(Key.ROUTE, string(key) + string(name))
        return fields.code(), fields.array(fields.string)

    # Publishing.

    def declare_publisher(self, number, stream, reference=""):
        content = bytes([number]) + string(reference) + string(stream)
        return self.ask(Key.DECLARE_PUBLISHER, content).code()

    def delete_publisher(self, number):
        return self.ask(Key.DELETE_PUBLISHER, bytes([number])).code()

    def send_entries(self, number, entries, version=1):
        """`entries` is by publishing id. In version 2 each begins with its filter value."""
        items = (struct.pack(">Q", key) + each for key, each in entries.items())
        self.send(Key.PUBLISH, bytes([number]) + array(items), version)

    def confirmed(self, number, count):
        ids = []
        while len(ids) < count:
            fields = self.expect(Key.CONFIRM)
            assert fields.number("B") == number
            ids += struct.unpack(f">{fields.number('I')}Q", fields.rest)
        return ids

    def publish(self, number, entries, version=1):
        self.send_entries(number, entries, version)
        assert sorted(self.confirmed(number, len(entries))) == sorted(entries)

    def publish_errors(self):
        fields = self.expect(Key.PUBLISH_ERROR)
        return fields.number("B"), dict(fields.array(lambda: (fields.number("Q"), fields.code())))

    def fill(self, stream, *bodies):
        """Each message is confirmed before the next, so each has a chunk of its own."""
        assert self.declare_publisher(255, stream) == Code.OK
        for number, body in enumerate(bodies):
            self.publish(255, {number: entry(body)})
        assert self.delete_publisher(255) == Code.OK

    def sequence(self, reference, stream):
        fields = self.ask(Key.QUERY_SEQUENCE, string(reference) + string(stream))
        return fields.code(), fields.number("Q")

    # Consuming.

    def subscribe(self, number, stream, start=FIRST, credit=100, properties=None):
        content = bytes([number]) + string(stream) + start + struct.pack(">H", credit)
        return self.ask(Key.SUBSCRIBE, content + (pairs(properties) if properties else b"")).code()

    def join(self, number, stream, group, start=FIRST, super_stream=None):
        properties = {"single-active-consumer": "true", "name": group}
        properties |= {"super-stream": super_stream} if super_stream else {}
        return self.subscribe(number, stream, start, properties=properties)

    def unsubscribe(self, number):
        return self.ask(Key.UNSUBSCRIBE, bytes([number])).code()

    def credit(self, number, chunks):
        self.send(Key.CREDIT, struct.pack(">BH", number, chunks))

    def chunk(self):
        version, fields = self._next(Key.DELIVER)
        number = fields.number("B")
        committed = fields.number("Q") if version == 2 else None
        header = struct.unpack(">BBHIqQQIIII", fields.take(48))
        magic, kind, _, records, timestamp, _, first, checksum, size, _, _ = header
        assert (magic, kind, size) == (0x50, 0, len(fields.rest))
        assert checksum == zlib.crc32(fields.rest)
        bodies = [_body_of(message) for message in _messages_in(fields.rest)]
        assert len(bodies) == records
        return Chunk(number, first, timestamp, fields.rest, bodies, committed)

    def bodies(self, count):
        bodies = []
        while len(bodies) < count:
            bodies += self.chunk().bodies
        return bodies

    def consumer_update(self, start=AS_SUBSCRIBED):
        """The subscription and whether it is active. `start` is the answer, and None holds it."""
        fields = self.expect(Key.CONSUMER_UPDATE)
        self._update = fields.take(4)
        if start is not None:
            self.answer_update(start)
        return fields.number("B"), fields.number("?")

    def answer_update(self, start=AS_SUBSCRIBED):
        self.send(Key.CONSUMER_UPDATE | RESPONSE, self._update + struct.pack(">H", Code.OK) + start)

    def store_offset(self, reference, stream, offset):
        self.send(Key.STORE_OFFSET, string(reference) + string(stream) + struct.pack(">Q", offset))

    def offset(self, reference, stream):
        fields = self.ask(Key.QUERY_OFFSET, string(reference) + string(stream))
        return fields.code(), fields.number("Q")
