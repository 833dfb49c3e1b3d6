"""Cases about clients that send too much, read too little, hang or die."""

import math
import os
import resource
import select
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import repeat
from random import Random
from typing import Final

from librt.strings import BytesWriter

from benchmarks.client import BenchmarkError, call_all, connect, depth_of, wait_for
from benchmarks.limits.traffic import comes_true, consumers_of, deliveries, get, message, publish
from benchmarks.limits.trial import Case, Figure, Trial, expect
from benchmarks.load import MIB
from warrenmq.client import requests
from warrenmq.client.connection import CHANNEL
from warrenmq.client.errors import ClientError
from warrenmq.client.requests import Request, declare_queue, table, text
from warrenmq.protocols.amqp091.codec import frames, methods
from warrenmq.protocols.amqp091.codec.arguments import long, long_string, short
from warrenmq.server.process import LOOPBACK

_TRANSIENT: Final = short(0)
_NO_ACK: Final = b"\x02"
_HEARTBEAT_SECONDS: Final = 2
_HEARTBEAT_FRAME: Final = bytes([frames.HEARTBEAT, *bytes(6), frames.FRAME_END])
# Two intervals, and as much again for noticing.
_TIMED_OUT_WITHIN_SECONDS: Final = 4 * _HEARTBEAT_SECONDS
# Well before the commit would give up by itself.
_RELEASED_WITHIN_SECONDS: Final = 3
_NEVER_SECONDS: Final = 15.0
# A node that has read nothing for this long has stopped reading.
_UNREAD_FOR_MS: Final = 2000
# With loopback's own segment size, the kernel would buffer megabytes for each socket.
_ETHERNET_SEGMENT_BYTES: Final = 1460


def _large_body(trial: Trial) -> None:
    body = Random(0).randbytes(trial.scaled(100 * MIB))
    call_all(trial.port, [declare_queue("large")])
    encoded = message("large", body)
    with connect(trial.port) as connection, trial.watched(), trial.timed("There and back in"):
        publish(trial.port, [encoded])
        connection.call(requests.consume("large", no_ack=True))
        (got,) = deliveries(connection, 1)
    expect("whether the body is intact", got == body, True)


def _subscribe_and_never_read(port: int, queue: str, consumers: int) -> socket.socket:
    secret = long_string(b"\0guest\0guest")
    out = BytesWriter()
    out.write(frames.PROTOCOL_HEADER)
    for method, arguments in (
        (methods.CONNECTION_START_OK, table({}) + text("PLAIN") + secret + text("en_US")),
        (methods.CONNECTION_TUNE_OK, short(CHANNEL) + long(128 * 1024) + short(0)),
        (methods.CONNECTION_OPEN, text("/") + text("") + b"\0"),
    ):
        frames.write_method(out, 0, method, arguments)
    frames.write_method(out, CHANNEL, methods.CHANNEL_OPEN, text(""))
    for number in range(consumers):
        arguments = short(0) + text(queue) + text(f"c{number}") + _NO_ACK + table({})
        frames.write_method(out, CHANNEL, methods.BASIC_CONSUME, arguments)
    client = socket.socket()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _ETHERNET_SEGMENT_BYTES)
    client.connect((LOOPBACK, port))
    client.sendall(out.getvalue())
    return client


def _idle_readers(trial: Trial, connections: int, consumers_each: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    consumers, body = connections * consumers_each, bytes(MIB // 16)
    # More than they would take with a mebibyte each.
    count = 20 * consumers + 200
    call_all(trial.port, [declare_queue("unread")])
    with ExitStack() as stack:
        for _ in range(connections):
            stack.enter_context(_subscribe_and_never_read(trial.port, "unread", consumers_each))
        wait_for("the consumers", lambda: consumers_of(trial.port, "unread") == consumers, 0.1)
        with trial.watched(), connect(trial.port) as reader:
            publish(trial.port, repeat(message("unread", body, _TRANSIENT), count))
            taken = count - reader.depth_of("unread")
            trial.report(Figure("Sent to them", taken * len(body) / MIB, "MiB"))
            # They must not have used up what a consumer that does read needs.
            call_all(trial.port, [declare_queue("read")])
            publish(trial.port, repeat(message("read", body, _TRANSIENT), 100))
            reader.call(requests.consume("read", no_ack=True))
            expect("whether a reader is served", set(deliveries(reader, 100)) == {body}, True)


def _idle_consumers(trial: Trial) -> None:
    _idle_readers(trial, 1, trial.scaled(1500))


def _idle_connections(trial: Trial) -> None:
    _idle_readers(trial, trial.scaled(1500), 1)


def _unfinished_bodies(trial: Trial) -> None:
    call_all(trial.port, [declare_queue("partial")])
    body = Random(0).randbytes(64 * MIB)
    whole = message("partial", body)
    with trial.watched():
        with ExitStack() as stack:
            publishers = [connect(trial.port) for _ in range(trial.scaled(40))]
            for publisher in publishers:
                stack.callback(publisher.abort)
            sent = _push([each.descriptor for each in publishers], memoryview(whole)[: 50 * MIB])
            trial.report(Figure("Taken from them", sent / MIB, "MiB"))
        # What they held must be free again.
        publish(trial.port, [whole])
    with connect(trial.port) as connection:
        expect("the depth", connection.depth_of("partial"), 1)
        expect("whether the body is intact", get(connection, "partial") == body, True)


def _push(descriptors: list[int], data: memoryview) -> int:
    """Writes `data` to each socket, as far as it is read. Returns the total."""
    sent = dict.fromkeys(descriptors, 0)
    waiter = select.poll()
    for descriptor in descriptors:
        waiter.register(descriptor, select.POLLOUT)
    while writable := waiter.poll(_UNREAD_FOR_MS):
        for descriptor, _ in writable:
            try:
                sent[descriptor] += os.write(descriptor, data[sent[descriptor] :])
            except ConnectionError:
                waiter.unregister(descriptor)
            if sent[descriptor] == len(data):
                waiter.unregister(descriptor)
    return sum(sent.values())


def _await_release(trial: Trial, what: str, bound: float, is_released: Callable[[], bool]) -> None:
    with trial.timed(what, bound):
        released = comes_true(is_released, _NEVER_SECONDS)
    if not released:
        trial.report(Figure(what, math.inf, "s", bound))


def _hung_consumer(trial: Trial) -> None:
    body = Random(0).randbytes(48 * MIB)
    call_all(trial.port, [declare_queue("hung")])
    publish(trial.port, [message("hung", body)])
    with ExitStack() as stack, trial.watched():
        consumer = connect(trial.port, _HEARTBEAT_SECONDS)
        stack.callback(consumer.abort)
        consumer.call(requests.consume("hung", no_ack=False))
        consumer.expect(methods.BASIC_DELIVER)
        _await_release(
            trial,
            "Timed out after",
            _TIMED_OUT_WITHIN_SECONDS,
            lambda: depth_of(trial.port, "hung") == 1,
        )
    with connect(trial.port) as connection:
        expect("whether the body is intact", get(connection, "hung") == body, True)


def _exists(port: int, queue: str) -> bool:
    try:
        depth_of(port, queue)
    except ClientError as error:
        return "answered 404" not in str(error)
    return True


def _killed_in_commit(trial: Trial) -> None:
    *awake, frozen = trial.cluster.nodes
    call_all(frozen.port, [declare_queue("stuck")])
    call_all(trial.port, [declare_queue("work")])
    publish(trial.port, repeat(message("work", b"job"), 10))
    client = connect(trial.port)
    with ExitStack() as stack:
        stack.callback(client.abort)
        client.call(requests.declare_exclusive_queue("private"))
        client.call(Request(methods.TX_SELECT, b""))
        for _ in range(10):
            get(client, "work", no_ack=False)
        client.out.write(message("stuck", bytes(MIB)) * 8)
        client.depth_of("stuck")
        frozen.freeze()
        # Until then declares wait for it, which is a failover's pause and not this client's doing.
        wait_for("its silence", lambda: all("was silent" in node.log() for node in awake), 0.1)
        with trial.watched(awake):
            client.send(Request(methods.TX_COMMIT, b""))
            client.flush()
            time.sleep(1.0)
            is_readable = select.select([client.descriptor], [], [], 0)[0]
            if is_readable and os.read(client.descriptor, MIB).replace(_HEARTBEAT_FRAME, b""):
                raise BenchmarkError("the commit did not wait")
            client.abort()
            _await_release(
                trial,
                "Released after",
                _RELEASED_WITHIN_SECONDS,
                lambda: depth_of(trial.port, "work") == 10 and not _exists(trial.port, "private"),
            )


CASES: Final = (
    Case("large-body", "A 100 MiB body", _large_body),
    Case("idle-consumers", "1,500 no-ack consumers that do not read", _idle_consumers),
    Case("idle-connections", "The same, on a connection each", _idle_connections),
    Case("unfinished-bodies", "40 publishers stop 50 MiB into a body", _unfinished_bodies),
    Case("hung-consumer", "A hung consumer with 48 MiB unread", _hung_consumer),
    Case("killed-in-commit", "A client dies in a `tx.commit` that waits", _killed_in_commit, 3),
)
