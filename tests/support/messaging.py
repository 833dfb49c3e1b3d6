"""Short verbs over pika's blocking client, so that a test reads as what a user does."""

import secrets
import time
from collections import deque
from contextlib import contextmanager
from typing import NamedTuple

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

# Only a failing test waits this long.
PATIENCE_S = 15
# How long a test listens to show that nothing comes.
QUIET_S = 0.1


class Delivery(NamedTuple):
    method: pika.spec.Basic.Deliver | pika.spec.Basic.GetOk
    properties: pika.BasicProperties
    body: bytes

    @property
    def tag(self):
        return self.method.delivery_tag

    @property
    def headers(self):
        return self.properties.headers or {}


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(5)}"


def eventually(condition, what, timeout_s=PATIENCE_S):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


def numbered(count):
    return [b"%d" % number for number in range(count)]


def bodies(deliveries):
    return [delivery.body for delivery in deliveries]


def publish(channel, routing_key, *payloads, exchange="", mandatory=False, **properties):
    for body in payloads:
        channel.basic_publish(
            exchange, routing_key, body, pika.BasicProperties(**properties), mandatory
        )


def get(channel, queue, auto_ack=True):
    method, properties, body = channel.basic_get(queue, auto_ack)
    return method and Delivery(method, properties, body)


def await_message(channel, queue, auto_ack=True):
    return eventually(lambda: get(channel, queue, auto_ack), f"a message in {queue}")


def drain(channel, queue):
    """The bodies of all that is ready now."""
    return bodies(iter(lambda: get(channel, queue), None))


def status(channel, queue):
    return channel.queue_declare(queue, passive=True).method


def depth(channel, queue):
    return status(channel, queue).message_count


def await_depth(channel, queue, count):
    eventually(lambda: depth(channel, queue) == count, f"{count} messages in {queue}")


def queue_exists(connection, queue):
    return _exists(connection, lambda channel: channel.queue_declare(queue, passive=True))


def exchange_exists(connection, exchange):
    return _exists(connection, lambda channel: channel.exchange_declare(exchange, passive=True))


def _exists(connection, declare_passively):
    channel = connection.channel()
    try:
        declare_passively(channel)
    except ChannelClosedByBroker as closed:
        assert closed.reply_code in (404, 405)
        return closed.reply_code == 405
    channel.close()
    return True


def round_trip(channel):
    """Return once the broker has read all that was sent on the channel, or raise its objection."""
    channel.exchange_declare("amq.direct", passive=True)


def listen(connection):
    """Serve a connection until the broker closes it, which raises."""
    eventually(lambda: connection.process_data_events(0.01), "the broker to close the connection")


@contextmanager
def channel_error(code, text):
    with pytest.raises(ChannelClosedByBroker) as raised:
        yield
    assert (raised.value.reply_code, raised.value.reply_text) == (code, text)


@contextmanager
def connection_error(code, text):
    with pytest.raises(ConnectionClosedByBroker) as raised:
        yield
    assert (raised.value.reply_code, raised.value.reply_text) == (code, text)


class Consumer:
    """A subscription whose deliveries a test takes when it wants them."""

    def __init__(self, channel, queue, prefetch=None, **options):
        self.channel = channel
        self.cancelled = False
        self.arrived = deque()
        if prefetch is not None:
            channel.basic_qos(prefetch_count=prefetch)
        channel.add_on_cancel_callback(self._on_cancel)
        self.tag = channel.basic_consume(queue, self._on_delivery, **options)

    def take(self, count):
        self._serve_until(lambda: len(self.arrived) >= count, f"{count} deliveries")
        return [self.arrived.popleft() for _ in range(count)]

    def next(self):
        return self.take(1)[0]

    def poll(self):
        """How many deliveries are waiting to be taken."""
        self.channel.connection.process_data_events()
        return len(self.arrived)

    def take_exactly(self, count):
        deliveries = self.take(count)
        self.expect_nothing()
        return deliveries

    def expect_nothing(self):
        self.channel.connection.sleep(QUIET_S)
        assert bodies(self.arrived) == []

    def await_cancel(self):
        self._serve_until(lambda: self.cancelled, "the broker's basic.cancel")

    def cancel(self):
        self.channel.basic_cancel(self.tag)

    def _serve_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, f"no {what}; got {bodies(self.arrived)[:20]}"
            self.channel.connection.process_data_events(0.05)

    def _on_delivery(self, _channel, method, properties, body):
        self.arrived.append(Delivery(method, properties, body))

    def _on_cancel(self, frame):
        self.cancelled |= frame.method.consumer_tag == self.tag
