"""Two MQTT clients for tests: paho without its thread, and one that sends any bytes."""

import socket
import time
from collections import deque
from typing import NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.subscribeoptions import SubscribeOptions

from tests.support.messaging import PATIENCE_S, unique

CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = 0x20, 0x30, 0x40, 0x50, 0x62, 0x70
SUBACK, PINGRESP, DISCONNECT = 0x90, 0xD0, 0xE0


def properties_of(kind, **values):
    properties = Properties(kind)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


def _send_at_once(_client, _user, connection):
    plain = getattr(connection, "_socket", connection)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Device:
    """A paho client whose every call waits for its answer. Capitalised options are properties."""

    def __init__(self, port, client_id=None, version=5, clean=True, **options):
        self.id = unique("device") if client_id is None else client_id
        self.version = version
        self.messages = deque()
        self.answers = {}
        self.connack = self.closed = None
        client = self.client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            self.id,
            None if version == 5 else clean,
            protocol=version,
            transport=options.pop("transport", "tcp"),
            manual_ack=options.pop("manual_ack", False),
            reconnect_on_failure=False,
        )
        client.on_connect = lambda _c, _u, *connack: setattr(self, "connack", connack)
        client.on_disconnect = lambda _c, _u, _f, code, _p: setattr(self, "closed", code)
        client.on_message = lambda _c, _u, message: self.messages.append(message)
        client.on_publish = client.on_subscribe = client.on_unsubscribe = self._answered
        client.on_socket_open = _send_at_once
        client.ws_set_options("/ws")
        client.max_inflight_messages_set(0)
        if user := options.pop("user", None):
            client.username_pw_set(user, options.pop("password", "secret"))
        if will := options.pop("will", None):
            topic, payload, qos, retain, values = will
            named = properties_of(PacketTypes.WILLMESSAGE, **values) if values else None
            client.will_set(topic, payload, qos, retain, named)
        if tls := options.pop("tls", None):
            client.tls_set_context(tls)
        host = "localhost" if tls else "127.0.0.1"
        if version == 5:
            named = properties_of(PacketTypes.CONNECT, **options)
            client.connect(host, port, clean_start=clean, properties=named)
        else:
            client.connect(host, port)
        self.wait(lambda: self.connack)
        flags, self.code, self.properties = self.connack
        self.is_present = flags.session_present

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert self.closed is None, f"the connection ended: {self.closed}"
            assert time.monotonic() < deadline, "the broker did not answer"
            self.client.loop(0.05)

    def subscribe(self, topic, qos=0, identifier=None, **options):
        """Returns the code."""
        if self.version == 5:
            values = {} if identifier is None else {"SubscriptionIdentifier": identifier}
            _, mid = self.client.subscribe(
                topic,
                options=SubscribeOptions(qos, **options),
                properties=properties_of(PacketTypes.SUBSCRIBE, **values),
            )
        else:
            _, mid = self.client.subscribe(topic, qos)
        return self.answer_to(mid)[0].value

    def unsubscribe(self, topic):
        return [code.value for code in self.answer_to(self.client.unsubscribe(topic)[1])]

    def send(self, topic, payload, qos=1, retain=False, **values):
        named = properties_of(PacketTypes.PUBLISH, **values) if values else None
        return self.client.publish(topic, payload, qos, retain, named).mid

    def publish(self, topic, payload, qos=1, retain=False, **values):
        """Returns the code."""
        return self.answer_to(self.send(topic, payload, qos, retain, **values)).value

    def answer_to(self, mid):
        self.wait(lambda: mid in self.answers)
        return self.answers.pop(mid)

    def take(self, count):
        self.wait(lambda: len(self.messages) >= count)
        return [self.messages.popleft() for _ in range(count)]

    def next(self):
        return self.take(1)[0]

    def payloads(self, count):
        return [message.payload for message in self.take(count)]

    def round_trip(self):
        """After it, the broker has read all that was sent before."""
        self.unsubscribe("never/subscribed")

    def await_close(self):
        self.wait(lambda: self.closed is not None)
        return self.closed.value

    def disconnect(self, code=None, **values):
        if self.closed is None:
            self.round_trip()
            named = properties_of(PacketTypes.DISCONNECT, **values) if values else None
            watched = self.client.socket().dup()
            self.client.disconnect(code, named)
            with watched:
                watched.settimeout(PATIENCE_S)
                while watched.recv(65536):
                    pass

    def vanish(self):
        if (connection := self.client.socket()) is not None:
            connection.close()

    def _answered(self, _client, _user, mid, codes, _properties):
        self.answers[mid] = codes


class Received(NamedTuple):
    topic: str
    payload: bytes
    qos: int
    packet_id: int
    is_repeat: bool
    properties: Properties


def string(value):
    data = value.encode() if isinstance(value, str) else value
    return len(data).to_bytes(2) + data


def packet(first, content=b""):
    return bytes([first]) + VariableByteIntegers.encode(len(content)) + content


def connect_packet(client_id, clean=True, keep_alive=0, will=None, **values):
    flags = 2 * clean | (4 if will else 0)
    start = string("MQTT") + bytes([5, flags]) + keep_alive.to_bytes(2)
    tail = b"\0" + string(will) + string("gone") if will else b""
    named = properties_of(PacketTypes.CONNECT, **values).pack()
    return packet(0x10, start + named + string(client_id) + tail)


def publish_packet(topic, payload, qos=0, packet_id=1, is_repeat=False, retain=False, **values):
    named = properties_of(PacketTypes.PUBLISH, **values).pack()
    content = string(topic) + (packet_id.to_bytes(2) if qos else b"") + named + payload
    return packet(PUBLISH | 8 * is_repeat | qos << 1 | retain, content)


class MqttWire:
    """Speaks MQTT 5 one packet at a time, and acknowledges nothing by itself."""

    def __init__(self, port, host="127.0.0.1", patience_s=PATIENCE_S):
        self.socket = socket.create_connection((host, port), patience_s)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self.socket.makefile("rb")
        self.is_present = False

    def connect(self, client_id=None, **options):
        self.id = client_id or unique("wire")
        self.send(connect_packet(self.id, **options))
        content = self.expect(CONNACK)
        assert content[1] == 0, f"CONNACK has the code {content[1]:#x}"
        self.is_present = content[0] == 1
        return self

    def send(self, data):
        self.socket.sendall(data)

    def read(self):
        """The first byte and the content, or None at the end."""
        try:
            first = self._file.read(1)
        except ConnectionResetError:
            return None
        if not first:
            return None
        length = self._file.read(1)
        while length[-1] & 0x80:
            length += self._file.read(1) or b"\0"
        size = VariableByteIntegers.decode(length)[0]
        content = self._file.read(size)
        return (first[0], content) if len(content) == size else None

    def expect(self, first):
        found = self.read()
        assert found is not None and found[0] == first, f"expected {first:#x}, got {found}"
        return found[1]

    def subscribe(self, topic, qos=0):
        self.send(packet(0x82, b"\0\1\0" + string(topic) + bytes([qos])))
        return self.expect(SUBACK)[-1]

    def publish(self, *arguments, **options):
        self.send(publish_packet(*arguments, **options))

    def ack(self, first, packet_id, code=b""):
        self.send(packet(first, packet_id.to_bytes(2) + code))

    def expect_ack(self, first):
        """Its packet's id, and its code."""
        content = self.expect(first)
        return int.from_bytes(content[:2]), content[2] if len(content) > 2 else 0

    def next(self):
        found = self.read()
        assert found is not None and found[0] & 0xF0 == PUBLISH, f"expected PUBLISH, got {found}"
        return parse_publish(*found)

    def ping(self):
        """Fails if anything else comes first."""
        self.send(packet(0xC0))
        self.expect(PINGRESP)

    def last_code(self):
        """That of DISCONNECT, after which the socket must close."""
        code = self.expect(DISCONNECT)[0]
        assert self.read() is None
        return code

    def close(self):
        self._file.close()
        self.socket.close()


def parse_publish(first, content):
    qos, end = first >> 1 & 3, 2 + int.from_bytes(content[:2])
    at = end + 2 * bool(qos)
    properties, size = Properties(PacketTypes.PUBLISH).unpack(content[at:])
    packet_id = int.from_bytes(content[end:at])
    topic = content[2:end].decode()
    return Received(topic, content[at + size :], qos, packet_id, bool(first & 8), properties)
