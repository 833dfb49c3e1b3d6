"""Publishers and consumers that reconnect for ever, and note all that happens to them."""

import asyncio
import logging
import re
import threading
import time
from itertools import count

import pika
from pika.adapters.asyncio_connection import AsyncioConnection

from tests.chaos.history import Event
from tests.support.messaging import eventually

RECONNECT_S = 0.2
UNCONFIRMED_MAX = 200
# Consumers sit on their messages, so that every fault finds some that the broker must still keep.
HOLD_S = 0.5
PREFETCH = 200

# It logs a traceback for every lost connection, and here those are the point.
logging.getLogger("pika").setLevel(logging.CRITICAL)


def body_of(message):
    """Mostly small, and now and then over several frames."""
    number = int(message.rpartition("/")[2])
    return message.encode() * (20_000 if number % 500 == 0 else 1 + number % 20)


def message_in(body):
    """The inverse of `body_of`, for a message that has no id. Empty if the body is damaged."""
    found = re.match(rb"[a-z]+\d+/\d+", body)
    return found[0].decode() if found else ""


def await_while_advancing(is_done, progress, timeout_s):
    """Gives up only once `progress` has stood still, since a long drill leaves much to read."""
    last, deadline = progress(), time.monotonic() + timeout_s
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.05)
        if (now := progress()) > last:
            last, deadline = now, time.monotonic() + timeout_s


class Client:
    """One connection at a time, always to the same node."""

    def __init__(self, workload, node, queue):
        self.workload = workload
        self.node = node
        self.queue = queue
        self.session = None
        self.channel = None
        self.connection = None
        self.dismissed = False

    def connect(self):
        if self.dismissed:
            return
        self.session = f"s{next(self.workload.sessions)}"
        self.connection = AsyncioConnection(
            pika.URLParameters(f"{self.node.url}?heartbeat=10&stack_timeout=3&socket_timeout=3"),
            on_open_callback=lambda connection: connection.channel(on_open_callback=self._opened),
            on_open_error_callback=self._ended,
            on_close_callback=self._ended,
            custom_ioloop=self.workload.loop,
        )

    def hang_up(self, *_):
        if self.connection.is_open:
            self.connection.close()

    def note(self, kind, message="", offset=-1):
        about = (self.queue, self.session, self.node.name)
        self.workload.events.append(Event(time.monotonic(), kind, *about, message, offset))

    def _opened(self, channel):
        self.channel = channel
        self.note("connected")
        channel.add_on_close_callback(self.hang_up)
        self.begin(channel)

    def _ended(self, *_):
        if self.channel is not None:
            self.note("disconnected")
        self.channel = None
        self.workload.loop.call_later(RECONNECT_S, self.connect)


class Publisher(Client):
    unconfirmed = ()
    confirmed_at = 0

    def begin(self, channel):
        self.unconfirmed = {}
        channel.confirm_delivery(self._answered, lambda _: self._publish(channel, 1))

    def is_idle(self):
        return self.channel is None or not self.unconfirmed

    def _publish(self, channel, number):
        if not channel.is_open or not self.workload.publishing:
            return
        if len(self.unconfirmed) < UNCONFIRMED_MAX:
            message = self.unconfirmed[number] = f"{self.session}/{number}"
            self.note("sent", message)
            properties = pika.BasicProperties(delivery_mode=2, message_id=message)
            channel.basic_publish("", self.queue, body_of(message), properties)
            number += 1
        self.workload.loop.call_later(1 / self.workload.rate, self._publish, channel, number)

    def _answered(self, frame):
        tag, accepted = frame.method.delivery_tag, isinstance(frame.method, pika.spec.Basic.Ack)
        for number in [n for n in self.unconfirmed if n <= tag] if frame.method.multiple else [tag]:
            message = self.unconfirmed.pop(number, None)
            if message is None:
                self.note("garbled", f"the answer to {self.session}/{number}")
            else:
                self.note("confirmed" if accepted else "refused", message)
            if message and accepted:
                self.confirmed_at = time.monotonic()
                self.workload.confirmed.add(message)


class Consumer(Client):
    def begin(self, channel):
        channel.add_on_cancel_callback(self.hang_up)
        channel.basic_qos(prefetch_count=PREFETCH)
        channel.basic_consume(self.queue, self._received)

    def _received(self, channel, method, properties, body):
        message = properties.message_id
        self.note("redelivered" if method.redelivered else "delivered", message)
        if body != body_of(message):
            self.note("garbled", message)
        hold_s = HOLD_S if self.workload.publishing else 0
        self.workload.loop.call_later(hold_s, self._settle, channel, method.delivery_tag, message)

    def _settle(self, channel, tag, message):
        if channel.is_open:
            channel.basic_ack(tag)
            self.note("settled", message)
            self.workload.settled.add(message)


class StreamConsumer(Client):
    """Reads a stream from its start, and after each reconnection from where it was."""

    offset = 0

    def begin(self, channel):
        channel.add_on_cancel_callback(self.hang_up)
        channel.basic_qos(prefetch_count=PREFETCH)
        channel.basic_consume(
            self.queue, self._received, arguments={"x-stream-offset": self.offset}
        )

    def _received(self, channel, method, properties, body):
        message = properties.message_id or message_in(body)
        offset = properties.headers["x-stream-offset"]
        self.note("read", message, offset)
        if not message or body != body_of(message) or offset != self.offset:
            self.note("garbled", message)
        self.offset = offset + 1
        self.workload.settled.add(message)
        if channel.is_open:
            channel.basic_ack(method.delivery_tag)


class Workload:
    """Runs in a thread of its own. Each publisher sends `rate` persistent messages a second."""

    def __init__(self, rate):
        self.rate = rate
        self.events = []
        self.confirmed = set()
        self.settled = set()
        self.sessions = count(1)
        self.publishing = True
        self.loop = asyncio.new_event_loop()
        self._clients = []
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        for client in self._clients:
            self._dismiss(client)
        self.loop.call_soon_threadsafe(self.loop.call_later, RECONNECT_S, self.loop.stop)
        self._thread.join()
        self.loop.close()

    def publish(self, node, queue):
        self._add(Publisher(self, node, queue))

    def consume(self, node, queue):
        self._add(Consumer(self, node, queue))

    def read(self, node, stream):
        self._add(StreamConsumer(self, node, stream))

    def leave(self, node):
        for client in self._clients:
            if client.node is node:
                self._dismiss(client)

    def await_confirms(self, timeout_s):
        """Wait for a new confirm at every publisher."""
        since = time.monotonic()
        for publisher in self._publishers():
            eventually(
                lambda publisher=publisher: publisher.confirmed_at > since,
                f"a confirm from {publisher.queue} through {publisher.node.name}",
                timeout_s,
            )

    def finish(self, timeout_s):
        """Stop publishing. Give the history once all is answered and consumed, or stuck."""
        self.publishing = False
        readers = self._stream_consumers()
        await_while_advancing(
            lambda: (
                all(publisher.is_idle() for publisher in self._publishers())
                and self.confirmed <= self.settled
                and len({each.offset for each in readers}) <= 1
            ),
            lambda: len(self.settled) + sum(each.offset for each in readers),
            timeout_s,
        )
        return list(self.events)

    def _stream_consumers(self):
        return [c for c in self._clients if isinstance(c, StreamConsumer) and not c.dismissed]

    def _publishers(self):
        return [c for c in self._clients if isinstance(c, Publisher) and not c.dismissed]

    def _add(self, client):
        self._clients.append(client)
        self.loop.call_soon_threadsafe(client.connect)

    def _dismiss(self, client):
        client.dismissed = True
        self.loop.call_soon_threadsafe(lambda: client.connection and client.hang_up())
