"""Crowds of MQTT 3.1.1 clients. Their packets have one size, so that bytes can stand for them."""

import math
import resource
import selectors
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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
_SMALL_READ_BYTES: Final = 16 * 1024
# The broker keeps a timer for each device, but no row lasts long enough to need a ping.
_KEEP_ALIVE_SECONDS: Final = 3_600
_RETRY_SECONDS: Final = 0.01
# Linux searches long for a free port once an address has used half of them.
_DEVICES_PER_ADDRESS: Final = 2_000
# Python names it from 3.12 on.
_IP_BIND_ADDRESS_NO_PORT: Final = 24
# Closing resets the connection, which leaves no port in TIME_WAIT.
_RESET: Final = struct.pack("ii", 1, 0)


def allow_many_sockets() -> None:
    """The brokers that are started afterwards inherit it."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def crowd(
    port: int,
    names: Sequence[str],
    topic: str = "",
    qos: int = 0,
    is_clean: bool = True,
    seconds_max: float | None = None,
) -> Iterator[list[socket.socket]]:
    """Connected, and subscribed if there is a `topic`, in which `{}` stands for the name.

    As a device would, one that is refused or cut off meanwhile tries again. After `seconds_max`,
    the crowd is those that have come so far.
    """
    start = sized(b"MQTT") + bytes([4, 2 * is_clean]) + _KEEP_ALIVE_SECONDS.to_bytes(2)
    sockets: dict[int, socket.socket] = {}
    waiting, progress_at = list(reversed(range(len(names)))), time.monotonic()
    until = progress_at + (seconds_max or math.inf)
    try:
        with selectors.DefaultSelector() as selector:
            under_way = selector.get_map()
            while (waiting or under_way) and time.monotonic() < until:
                while waiting and len(under_way) < _CONNECTING_MAX:
                    index = waiting.pop()
                    sockets[index] = _dial(port, index)
                    with suppress(ConnectionError):
                        sockets[index].sendall(
                            packet(CONNECT, start + sized(names[index].encode()))
                        )
                    selector.register(sockets[index], selectors.EVENT_READ, (index, bytearray()))
                for connection, (index, answers) in _readable(selector, seconds_max is None):
                    try:
                        if _shake_hands(connection, answers, topic.format(names[index]), qos):
                            selector.unregister(connection)
                            progress_at = time.monotonic()
                    except (BenchmarkError, ConnectionError):
                        if not seconds_max and time.monotonic() > progress_at + _PATIENCE_SECONDS:
                            raise
                        selector.unregister(connection)
                        connection.close()
                        waiting.append(index)
                        time.sleep(_RETRY_SECONDS)
        yield list(sockets.values())
    finally:
        for connection in sockets.values():
            connection.close()


def _shake_hands(connection: socket.socket, answers: bytearray, topic: str, qos: int) -> bool:
    """Takes the next answer, and returns whether it was the last."""
    answers += _receive(connection, _CONNACK_BYTES + _SUBACK_BYTES)
    if any(answers[3:4]) or answers[8:] not in (b"", bytes([qos])):
        raise BenchmarkError(f"a device was refused: {answers.hex()}")
    if len(answers) == _CONNACK_BYTES and topic:
        connection.sendall(packet(SUBSCRIBE, b"\0\1" + sized(topic.encode()) + bytes([qos])))
    return len(answers) == _CONNACK_BYTES + _SUBACK_BYTES * bool(topic)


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


def fan_out(port: int, subscribers: int, seconds: float, burst: int, ahead: int) -> float:
    """Deliveries a second from one publisher at QoS 0, which is `ahead` bursts ahead at most.

    Every byte is compared, and a single drop fails it.
    """
    message = packet(PUBLISH, sized(b"out") + PAYLOAD)
    round_bytes = burst * len(message) * subscribers
    expected = message * (_SMALL_READ_BYTES // len(message) + 2)
    with (
        crowd(port, [f"out-{n}" for n in range(subscribers)], "out") as receivers,
        crowd(port, ["announcer"]) as (publisher,),
        selectors.DefaultSelector() as selector,
    ):
        for index, receiver in enumerate(receivers):
            selector.register(receiver, selectors.EVENT_READ, index)
        due, received, sizes = 0, 0, [0] * subscribers
        started = time.monotonic()
        while (is_on := time.monotonic() < started + seconds) or received < due:
            while is_on and due - received <= (ahead - 1) * round_bytes:
                publisher.sendall(message * burst)
                due += round_bytes
            for connection, index in _readable(selector):
                data = _receive(connection, _SMALL_READ_BYTES)
                if not expected.startswith(data, sizes[index] % len(message)):
                    raise BenchmarkError("a subscriber got something other than was published")
                sizes[index] += len(data)
                received += len(data)
        if set(sizes) != {due // subscribers}:
            raise BenchmarkError("the subscribers did not each get every message once")
        return received / len(message) / (time.monotonic() - started)


def _dial(port: int, number: int) -> socket.socket:
    connection = socket.socket()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
    if number >= _DEVICES_PER_ADDRESS:
        connection.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 1)
        connection.bind((f"127.0.0.{1 + number // _DEVICES_PER_ADDRESS}", 0))
    connection.connect((LOOPBACK, port))
    return connection


def _readable(
    selector: selectors.BaseSelector, needs_one: bool = True
) -> list[tuple[socket.socket, Any]]:
    ready = selector.select(_PATIENCE_SECONDS if needs_one else 1)
    if needs_one and not ready:
        raise BenchmarkError(f"nothing came for {_PATIENCE_SECONDS} s")
    return [(cast(socket.socket, key.fileobj), key.data) for key, _ in ready]


def _receive(connection: socket.socket, most: int = _READ_BYTES) -> bytes:
    if not (data := connection.recv(most)):
        raise BenchmarkError("the broker closed a connection")
    return data
