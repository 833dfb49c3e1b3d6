"""Crowds of MQTT 3.1.1 clients. Their packets have one size, so that bytes can stand for them."""

import resource
import selectors
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final, cast

from benchmarks.client import BenchmarkError
from benchmarks.rabbitmq import LOOPBACK
from warrenmq.protocols.mqtt.codec.wire import CONNECT, PUBLISH, SUBSCRIBE, packet, sized

PAYLOAD: Final = bytes(64)
_PATIENCE_SECONDS: Final = 120
# Handshakes under way at once. It is below every broker's default backlog.
_CONNECTING_MAX: Final = 100
_CONNACK_BYTES: Final = 4
_SUBACK_BYTES: Final = 5
_PUBACK_BYTES: Final = 4
_READ_BYTES: Final = 256 * 1024
# Closing resets the connection, which leaves no port in TIME_WAIT.
_RESET: Final = struct.pack("ii", 1, 0)


def allow_many_sockets() -> None:
    """The brokers that are started afterwards inherit it."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def crowd(
    port: int, names: Sequence[str], topic: str = "", qos: int = 0, is_clean: bool = True
) -> Iterator[list[socket.socket]]:
    """Connected, and subscribed if there is a `topic`, in which `{}` stands for the name."""
    sockets: list[socket.socket] = []
    try:
        with selectors.DefaultSelector() as selector:
            while len(sockets) < len(names) or selector.get_map():
                while len(sockets) < len(names) and len(selector.get_map()) < _CONNECTING_MAX:
                    name = names[len(sockets)]
                    sockets.append(_dial(port))
                    start = sized(b"MQTT") + bytes([4, 2 * is_clean, 0, 0])
                    sockets[-1].sendall(packet(CONNECT, start + sized(name.encode())))
                    selector.register(sockets[-1], selectors.EVENT_READ, (name, bytearray()))
                for connection, (name, answers) in _readable(selector):
                    answers += _receive(connection)
                    if any(answers[3:4]) or answers[8:] not in (b"", bytes([qos])):
                        raise BenchmarkError(f"{name} was refused: {answers.hex()}")
                    if len(answers) == _CONNACK_BYTES and topic:
                        wanted = sized(topic.format(name).encode()) + bytes([qos])
                        connection.sendall(packet(SUBSCRIBE, b"\0\1" + wanted))
                    elif len(answers) == _CONNACK_BYTES + _SUBACK_BYTES * bool(topic):
                        selector.unregister(connection)
        yield sockets
    finally:
        for connection in sockets:
            connection.close()


def fan_in(port: int, publishers: int, seconds: float) -> float:
    """Messages a second that one persistent session gets from many publishers, all at QoS 1."""
    window, ahead_max, names = 32, 20_000, [f"in-{n:06}" for n in range(publishers)]
    with (
        crowd(port, ["collector"], "in/#", 1, is_clean=False) as (collector,),
        crowd(port, names) as senders,
        selectors.DefaultSelector() as selector,
    ):
        bursts = [
            b"".join(
                packet(PUBLISH | 2, sized(f"in/{name}".encode()) + n.to_bytes(2) + PAYLOAD)
                for n in range(1, window + 1)
            )
            for name in names
        ]
        size = len(bursts[0]) // window
        id_at = size - len(PAYLOAD) - 2
        selector.register(collector, selectors.EVENT_READ, -1)
        for index, sender in enumerate(senders):
            selector.register(sender, selectors.EVENT_READ, index)
        idle, unanswered, unread = list(range(publishers)), [0] * publishers, b""
        sent = received = 0
        started = time.monotonic()
        while (is_on := time.monotonic() < started + seconds) or received < sent:
            while is_on and idle and sent - received < ahead_max:
                index = idle.pop(0)
                senders[index].sendall(bursts[index])
                unanswered[index] = window * _PUBACK_BYTES
                sent += window
            for connection, index in _readable(selector):
                data = _receive(connection)
                if index >= 0:
                    unanswered[index] -= len(data)
                    idle += [index] if unanswered[index] == 0 else []
                    continue
                unread += data
                count = len(unread) // size
                acks = bytearray(b"\x40\2\0\0" * count)
                for byte in (0, 1):
                    acks[2 + byte :: 4] = unread[id_at + byte : count * size : size]
                collector.sendall(acks)
                unread, received = unread[count * size :], received + count
        rate = received / (time.monotonic() - started)
    # A clean start discards the session.
    with crowd(port, ["collector"]):
        return rate


def fan_out(port: int, subscribers: int, seconds: float) -> float:
    """Deliveries a second from one publisher at QoS 0. A single drop fails it."""
    burst, message = 50, packet(PUBLISH, sized(b"out") + PAYLOAD)
    round_bytes, buffer = burst * len(message) * subscribers, bytearray(_READ_BYTES)
    with (
        crowd(port, [f"out-{n}" for n in range(subscribers)], "out") as receivers,
        crowd(port, ["announcer"]) as (publisher,),
        selectors.DefaultSelector() as selector,
    ):
        for receiver in receivers:
            selector.register(receiver, selectors.EVENT_READ)
        due = received = 0
        started = time.monotonic()
        while (is_on := time.monotonic() < started + seconds) or received < due:
            while is_on and due - received <= round_bytes:
                publisher.sendall(message * burst)
                due += round_bytes
            for connection, _ in _readable(selector):
                if (size := connection.recv_into(buffer)) == 0:
                    raise BenchmarkError("the broker closed a connection")
                received += size
        return received / len(message) / (time.monotonic() - started)


def _dial(port: int) -> socket.socket:
    connection = socket.socket()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
    connection.connect((LOOPBACK, port))
    return connection


def _readable(selector: selectors.BaseSelector) -> list[tuple[socket.socket, Any]]:
    if not (ready := selector.select(_PATIENCE_SECONDS)):
        raise BenchmarkError(f"nothing came for {_PATIENCE_SECONDS} s")
    return [(cast(socket.socket, key.fileobj), key.data) for key, _ in ready]


def _receive(connection: socket.socket) -> bytes:
    if not (data := connection.recv(_READ_BYTES)):
        raise BenchmarkError("the broker closed a connection")
    return data
