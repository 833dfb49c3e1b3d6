"""An AMQP 1.0 client that sends exactly the frames that a test names, and shows those it gets."""

import socket
from types import SimpleNamespace
from urllib.parse import quote

from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.message.amqp10.values import (
    Described,
    TypedArray,
    TypedValue,
    plain,
    symbol,
    symbols,
    uint,
    ulong,
)
from warrenmq.core.message.amqp10.writing import composite, encode_value

SASL_HEADER = b"AMQP\x03\x01\x00\x00"
AMQP_HEADER = b"AMQP\x00\x01\x00\x00"
UNSETTLED, SETTLED, MIXED = range(3)
PATIENCE_SECONDS = 30

_TERMINUS = "address durable:uint expiry_policy:symbol timeout:uint dynamic node_properties"
# Each described list's code and fields, with the types that Python cannot tell.
LAYOUTS = {
    "open": (
        0x10,
        "container_id hostname max_frame_size:uint channel_max:ushort idle_time_out:uint "
        "outgoing_locales incoming_locales offered desired properties",
    ),
    "begin": (
        0x11,
        "remote_channel:ushort next_outgoing_id:uint incoming_window:uint outgoing_window:uint "
        "handle_max:uint",
    ),
    "attach": (
        0x12,
        "name handle:uint role snd_settle_mode:ubyte rcv_settle_mode:ubyte source target unsettled "
        "incomplete initial_delivery_count:uint max_message_size:ulong offered desired properties",
    ),
    "flow": (
        0x13,
        "next_incoming_id:uint incoming_window:uint next_outgoing_id:uint outgoing_window:uint "
        "handle:uint delivery_count:uint link_credit:uint available:uint drain echo",
    ),
    "transfer": (
        0x14,
        "handle:uint delivery_id:uint delivery_tag message_format:uint settled more "
        "rcv_settle_mode:ubyte state resume aborted",
    ),
    "disposition": (0x15, "role first:uint last:uint settled state"),
    "detach": (0x16, "handle:uint closed error"),
    "end": (0x17, "error"),
    "close": (0x18, "error"),
    "error": (0x1D, "condition:symbol description info"),
    "accepted": (0x24, ""),
    "rejected": (0x25, "error"),
    "released": (0x26, ""),
    "modified": (0x27, "delivery_failed undeliverable_here annotations"),
    "source": (0x28, f"{_TERMINUS} mode:symbol filter default_outcome outcomes capabilities"),
    "target": (0x29, f"{_TERMINUS} capabilities"),
    "coordinator": (0x30, ""),
    "sasl_mechanisms": (0x40, "mechanisms"),
    "sasl_init": (0x41, "mechanism:symbol response"),
    "sasl_outcome": (0x44, "code:ubyte"),
    "header": (0x70, "durable priority:ubyte ttl:uint first_acquirer delivery_count:uint"),
    "properties": (
        0x73,
        "message_id user_id to subject reply_to correlation_id content_type:symbol "
        "content_encoding:symbol absolute_expiry_time:timestamp creation_time:timestamp group_id",
    ),
}
_KINDS = {code: kind for kind, (code, _) in LAYOUTS.items()}
_SECTIONS = {0x72: "annotations", 0x74: "application", 0x75: "body", 0x77: "body", 0x78: "footer"}


def make(kind, /, **given):
    code, layout = LAYOUTS[kind]
    fields = []
    for name, _, type_name in (field.partition(":") for field in layout.split()):
        value = given.pop(name, None)
        is_bare = type_name and isinstance(value, int | str)
        fields.append(TypedValue(type_name, value) if is_bare else value)
    assert not given
    return composite(code, fields)


def shown(value):
    """Plain values, and an object with `kind` and the fields for a described list."""
    if isinstance(value, Described) and plain(value.descriptor) in _KINDS:
        kind = _KINDS[plain(value.descriptor)]
        names = [field.partition(":")[0] for field in LAYOUTS[kind][1].split()]
        fields = dict.fromkeys(names) | dict(zip(names, map(shown, value.value), strict=False))
        return SimpleNamespace(kind=kind, **fields)
    if isinstance(value, Described):
        return plain(value.descriptor), shown(value.value)
    if isinstance(value, dict):
        return {plain(key): shown(item) for key, item in value.items()}
    if isinstance(value, list | TypedArray):
        return [shown(item) for item in (value if isinstance(value, list) else value.items)]
    return plain(value)


def symbolic(entries):
    return {symbol(name): value for name, value in entries.items()}


def message(body=b"", header=None, annotations=None, application=None, **properties):
    """A body of bytes is a data section, and any other a value."""
    sections = [
        header and make("header", **header),
        annotations and Described(ulong(0x72), symbolic(annotations)),
        properties and make("properties", **properties),
        application and Described(ulong(0x74), application),
        Described(ulong(0x75 if isinstance(body, bytes) else 0x77), body),
    ]
    return b"".join(encode_value(section) for section in sections if section)


def frame(body, channel=0, kind=0):
    return (8 + len(body)).to_bytes(4) + bytes([2, kind]) + channel.to_bytes(2) + body


def queue_address(name):
    return f"/queues/{quote(name, safe='')}"


class Amqp10Wire:
    """One connection, with at most one session at a time."""

    def __init__(self, connected):
        self.socket = connected
        self.input = connected.makefile("rb")
        self.channel = self._last_handle = -1
        # Those that have arrived while another was waited for.
        self.passed = []

    def disconnect(self):
        self.input.close()
        self.socket.close()

    def log_in(self, user="guest", password="guest", mechanism="PLAIN"):
        """Returns the outcome's code."""
        self.socket.sendall(SASL_HEADER)
        assert self.input.read(8) == SASL_HEADER
        self.mechanisms = self.expect("sasl_mechanisms").mechanisms
        init = make("sasl_init", mechanism=mechanism, response=f"\0{user}\0{password}".encode())
        self.socket.sendall(frame(encode_value(init), kind=1))
        return self.expect("sasl_outcome").code

    def send_open(self, vhost, **fields):
        hello = make("open", container_id="tests", hostname=vhost and f"vhost:{vhost}", **fields)
        self.socket.sendall(AMQP_HEADER + frame(encode_value(hello)))
        assert self.input.read(8) == AMQP_HEADER

    def open(self, vhost, user="guest", password="guest", **fields):
        assert self.log_in(user, password) == 0
        self.send_open(vhost, **fields)
        self.opened = self.expect("open")
        return self

    def begin(self, window=10_000, first_id=0):
        self.channel += 1
        self.window, self.received, self.sent, self.next_id = window, 0, first_id, first_id
        self.send("begin", next_outgoing_id=first_id, incoming_window=window, outgoing_window=10**6)
        self.begun = self.expect("begin")
        self.received = self.begun.next_outgoing_id
        return self

    def send(self, kind, /, payload=b"", **fields):
        body = encode_value(make(kind, **fields)) + payload
        self.socket.sendall(frame(body, 0 if kind == "close" else self.channel))
        if kind == "transfer":
            self.sent = (self.sent + 1) % 2**32

    def read(self):
        """The next frame, whose kind is "empty" if it has no body. None once closed."""
        try:
            header = self.input.read(8)
        except ConnectionResetError:
            return None
        if not header:
            return None
        body = self.input.read(int.from_bytes(header[:4]) - 8)
        if not body:
            return SimpleNamespace(kind="empty")
        reader = ValueReader(body, 0, len(body))
        performative = shown(reader.value())
        performative.payload, performative.size = body[reader.at :], len(body) + 8
        if performative.kind == "transfer":
            self.received += 1
        return performative

    def expect(self, kind, /, **fields):
        """The first such frame. One that ends something else fails the test."""

        def matches(got):
            return got.kind == kind and all(getattr(got, n) == v for n, v in fields.items())

        for index, got in enumerate(self.passed):
            if matches(got):
                return self.passed.pop(index)
        while (got := self.read()) is not None and not matches(got):
            assert got.kind not in ("detach", "end", "close"), f"wanted {kind}, got {got}"
            self.passed.append(got)
        assert got is not None, f"wanted {kind}, and the socket was closed"
        return got

    def condition(self, kind):
        """Of the next detach, end or close."""
        return self.expect(kind).error.condition

    def attach(self, is_receiver, terminus, mode=UNSETTLED, name=None, **fields):
        """`terminus` is an address or a terminus. Returns the broker's attach."""
        self._last_handle += 1
        own, other = ("source", "target") if is_receiver else ("target", "source")
        given = terminus if isinstance(terminus, Described) else make(own, address=terminus)
        self.send(
            "attach",
            name=name or f"link-{self._last_handle}",
            handle=self._last_handle,
            role=is_receiver,
            snd_settle_mode=mode,
            initial_delivery_count=None if is_receiver else 0,
            **{own: given, other: make(other)} | fields,
        )
        return self.expect("attach", handle=self._last_handle)

    def sender(self, terminus, mode=UNSETTLED, **fields):
        handle = self.attach(False, terminus, mode, **fields).handle
        self.expect("flow", handle=handle)
        return handle

    def receiver(self, terminus, credit=0, mode=UNSETTLED, **fields):
        answer = self.attach(True, terminus, mode, **fields)
        assert answer.source is not None, self.expect("detach")
        if credit:
            self.flow(answer.handle, credit)
        return answer.handle

    def refusal(self, is_receiver, terminus, **fields):
        """The condition with which an attach is refused."""
        answer = self.attach(is_receiver, terminus, **fields)
        assert (answer.source if is_receiver else answer.target) is None
        return self.condition("detach")

    def flow(self, handle=None, credit=None, count=0, **fields):
        self.send(
            "flow",
            next_incoming_id=self.received,
            incoming_window=self.window,
            next_outgoing_id=self.sent,
            outgoing_window=10**6,
            handle=handle,
            delivery_count=None if handle is None else count,
            link_credit=credit,
            **fields,
        )

    def transfer(self, handle, payload, settled=False, **fields):
        """The first frame of a delivery. Returns its id."""
        number, self.next_id = self.next_id, (self.next_id + 1) % 2**32
        fields = {"delivery_id": number, "delivery_tag": b"%d" % number} | fields
        self.send("transfer", payload, handle=handle, message_format=0, settled=settled, **fields)
        return number

    def publish(self, handle, payload):
        """Returns the outcome."""
        return self.expect("disposition", first=self.transfer(handle, payload)).state

    def publish_all(self, address, payloads):
        handle = self.sender(address)
        assert all(self.publish(handle, payload).kind == "accepted" for payload in payloads)
        return handle

    def take(self):
        """The next message, with its first `transfer` and the `frames` that it took."""
        parts = [self.expect("transfer")]
        while parts[-1].more:
            parts.append(self.expect("transfer"))
        payload = b"".join(part.payload for part in parts)
        got = SimpleNamespace(transfer=parts[0], frames=parts, payload=payload)
        got.properties = got.application = got.footer = None
        reader = ValueReader(payload, 0, len(payload))
        while reader.at < reader.end:
            section = shown(reader.value())
            if isinstance(section, tuple):
                setattr(got, _SECTIONS[section[0]], section[1])
            else:
                setattr(got, section.kind, section)
        return got

    def settle(self, got, outcome="accepted", last=None, settled=True, **fields):
        self.send(
            "disposition",
            role=True,
            first=got.transfer.delivery_id,
            last=last and last.transfer.delivery_id,
            settled=settled,
            state=make(outcome, **fields),
        )

    def drain(self, handle, credit=100, count=0):
        """All that the link has to send now, and the flow that ends it."""
        self.flow(handle, credit, count, drain=True)
        flow, taken = self.expect("flow", handle=handle, link_credit=0), []
        while any(each.kind == "transfer" for each in self.passed):
            taken.append(self.take())
        return taken, flow

    def detach(self, handle):
        self.send("detach", handle=handle, closed=True)
        return self.expect("detach", handle=handle)

    def manage(self):
        """Attach the management pair. Returns a function that makes a request."""
        pair = {"name": "management", "properties": symbolic({"paired": True})}
        requests = self.sender("/management", SETTLED, **pair)
        self.receiver("/management", 10_000, SETTLED, **pair)

        def request(method, path, body=None, waits=True):
            properties = {"message_id": "7", "to": path, "subject": method, "reply_to": "$me"}
            sections = [make("properties", **properties), Described(ulong(0x77), body)]
            self.transfer(requests, b"".join(map(encode_value, sections)), settled=True)
            if not waits:
                return None
            response = self.take()
            assert response.properties.correlation_id == "7"
            return int(response.properties.subject), response.body

        return request


def dial_amqp10(port):
    connected = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Amqp10Wire(connected)


def temporary(kind):
    return make(kind, dynamic=True, capabilities=symbols(["temporary-queue"]))


def direct_replies():
    capabilities = symbols(["rabbitmq:volatile-queue"])
    fields = {"expiry_policy": "link-detach", "timeout": uint(0), "capabilities": capabilities}
    return make("source", dynamic=True, **fields)
