"""A client that shows and sends what libraries hide: frame order, table tags and bad bytes."""

import socket
import struct
from typing import NamedTuple

import pika
from pika import spec
from pika.spec import Basic, Channel, Connection

from tests.support.messaging import PATIENCE_S, QUIET_S

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_OVERHEAD = 8
HEADERS_FLAG = 0x2000
CAPABILITIES = dict.fromkeys(
    ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"], True
)
NUMBER_FORMATS = {
    "t": "?",
    "b": "b",
    "B": "B",
    "s": "h",
    "u": "H",
    "I": "i",
    "i": "I",
    "l": "q",
    "L": "q",
    "T": "Q",
    "f": "f",
    "d": "d",
    "D": "5s",
}


def sized(content):
    return struct.pack(">I", len(content)) + content


def encode_table(table):
    """Encode {name: (tag, value)}, with its length in front."""
    return sized(
        b"".join(
            bytes([len(name)]) + name.encode() + _encode_field(*field)
            for name, field in table.items()
        )
    )


def _encode_field(tag, value):
    match tag:
        case "S" | "x":
            content = sized(value)
        case "F":
            content = encode_table(value)
        case "A":
            content = sized(b"".join(_encode_field(*item) for item in value))
        case "V":
            content = b""
        case _:
            content = struct.pack(">" + NUMBER_FORMATS[tag], value)
    return tag.encode() + content


def decode_table(content):
    """Decode a table's content into {name: (tag, value)}."""
    table = {}
    while content:
        name, content = content[1 : 1 + content[0]].decode(), content[1 + content[0] :]
        assert name not in table, f"{name} is in the table twice"
        table[name], content = _decode_field(content)
    return table


def _split_sized(content):
    end = 4 + int.from_bytes(content[:4])
    return content[4:end], content[end:]


def _decode_field(content):
    tag, content = chr(content[0]), content[1:]
    if tag == "V":
        return (tag, None), content
    if tag in NUMBER_FORMATS:
        number = struct.Struct(">" + NUMBER_FORMATS[tag])
        return (tag, *number.unpack_from(content)), content[number.size :]
    value, rest = _split_sized(content)
    if tag == "F":
        return (tag, decode_table(value)), rest
    if tag == "A":
        items = []
        while value:
            item, value = _decode_field(value)
            items.append(item)
        return (tag, items), rest
    return (tag, value), rest


def headers_property(table):
    return struct.pack(">H", HEADERS_FLAG) + encode_table(table)


def frame(kind, channel, payload):
    return struct.pack(">BH", kind, channel) + sized(payload) + b"\xce"


def method_frame(method, channel=1, arguments=None):
    """`arguments` is a tagged table to put in place of the empty one that ends the method."""
    payload = struct.pack(">I", method.INDEX) + b"".join(method.encode())
    if arguments is not None:
        payload = payload[:-4] + encode_table(arguments)
    return frame(METHOD, channel, payload)


def header_frame(body_size, properties=b"\0\0", channel=1, class_id=Basic.INDEX):
    return frame(HEADER, channel, struct.pack(">HHQ", class_id, 0, body_size) + properties)


def publish_frames(routing_key, body=b"", properties=b"\0\0", channel=1, **options):
    if isinstance(properties, pika.BasicProperties):
        properties = b"".join(properties.encode())
    return (
        method_frame(Basic.Publish(routing_key=routing_key, **options), channel)
        + header_frame(len(body), properties, channel)
        + (frame(BODY, channel, body) if body else b"")
    )


class Frame(NamedTuple):
    kind: int
    channel: int
    payload: bytes

    @property
    def method(self):
        assert self.kind == METHOD, f"expected a method, got {self}"
        method = spec.methods[int.from_bytes(self.payload[:4])]()
        method.decode(self.payload, 4)
        return method


class Content(NamedTuple):
    properties: bytes
    pieces: list[bytes]

    @property
    def body(self):
        return b"".join(self.pieces)

    @property
    def headers(self):
        """The tagged headers of a message that has no content type or encoding."""
        assert self.properties[0] >> 5 == 1
        return decode_table(_split_sized(self.properties[2:])[0])


class Wire:
    def __init__(self, parameters, receive_buffer=None):
        self.parameters = parameters
        self.socket = socket.socket()
        self.socket.settimeout(PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self.socket.connect((parameters.host, parameters.port))

    def greet(self):
        self.write(PROTOCOL_HEADER)
        return self.expect(Connection.Start)

    def log_in(self, mechanism="PLAIN", response=None, capabilities=CAPABILITIES):
        credentials = self.parameters.credentials
        if response is None:
            response = f"\0{credentials.username}\0{credentials.password}"
        self.greet()
        self.send(Connection.StartOk({"capabilities": capabilities}, mechanism, response), 0)

    def tune(self, channel_max=2047, frame_max=131072, heartbeat=0):
        self.expect(Connection.Tune)
        self.send(Connection.TuneOk(channel_max, frame_max, heartbeat), 0)

    def open(self, response=None, capabilities=CAPABILITIES, **tuning):
        """Go through the whole handshake, and open channel 1."""
        self.log_in(response=response, capabilities=capabilities)
        self.tune(**tuning)
        self.call(Connection.Open(self.parameters.virtual_host), 0)
        self.call(Channel.Open())
        return self

    def write(self, data):
        self.socket.sendall(data)

    def send(self, method, channel=1, arguments=None):
        self.write(method_frame(method, channel, arguments))

    def call(self, method, channel=1, arguments=None):
        """Send a method, and expect its -ok as the very next one."""
        self.send(method, channel, arguments)
        reply = self.next_method()
        assert f"{method.NAME}Ok" == reply.NAME, reply
        return reply

    def publish(self, *arguments, **options):
        self.write(publish_frames(*arguments, **options))

    def read(self, size):
        data = b""
        while len(data) < size:
            piece = self.socket.recv(size - len(data))
            if not piece:
                raise EOFError("the broker closed the socket")
            data += piece
        return data

    def next_frame(self):
        kind, channel, size = struct.unpack(">BHI", self.read(7))
        payload = self.read(size + 1)
        assert payload[-1] == 0xCE
        return Frame(kind, channel, payload[:-1])

    def next_method(self):
        """The next method, with its `channel` and any `content` that follows it."""
        while (received := self.next_frame()).kind == HEARTBEAT:
            pass
        method = received.method
        method.channel = received.channel
        if spec.has_content(method.INDEX):
            method.content = self._next_content()
        return method

    def _next_content(self):
        header = self.next_frame()
        assert header.kind == HEADER
        missing, pieces = int.from_bytes(header.payload[4:12]), []
        while missing:
            piece = self.next_frame()
            assert piece.kind == BODY
            pieces.append(piece.payload)
            missing -= len(piece.payload)
        return Content(header.payload[12:], pieces)

    def expect(self, kind):
        method = self.next_method()
        assert isinstance(method, kind), method
        return method

    def until(self, kind):
        """Read up to the first method of that kind, and return those that came before it."""
        earlier = []
        while not isinstance(method := self.next_method(), kind):
            assert not isinstance(method, Channel.Close | Connection.Close), method
            earlier.append(method)
        return earlier

    def confirms(self, count):
        """Read confirms until tags 1 to `count` are settled, each once. Return {tag: acked}."""
        outcomes = {}
        while len(outcomes) < count:
            confirm = self.expect(Basic.Ack | Basic.Nack)
            last = confirm.delivery_tag
            assert last not in outcomes and 1 <= last <= count, confirm
            for tag in range(1 if confirm.multiple else last, last + 1):
                outcomes.setdefault(tag, isinstance(confirm, Basic.Ack))
        return outcomes

    def channel_error(self):
        close = self.expect(Channel.Close)
        return close.reply_code, close.reply_text

    def connection_error(self):
        close = self.expect(Connection.Close)
        assert close.channel == 0
        return close.reply_code, close.reply_text

    def expect_nothing(self):
        self.socket.settimeout(QUIET_S)
        try:
            raise AssertionError(f"expected silence, got {self.next_method()}")
        except TimeoutError:
            self.socket.settimeout(PATIENCE_S)

    def frames_until_closed(self):
        frames = []
        try:
            while True:
                frames.append(self.next_frame())
        except (EOFError, ConnectionResetError):
            return frames

    def reset(self):
        """Vanish as a crashed host does, with a TCP reset."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()
