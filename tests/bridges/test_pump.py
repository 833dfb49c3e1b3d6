"""The pump between two connections, with no sockets, against brokers that answer in any order."""

from contextlib import suppress
from random import Random

import pytest
from librt.strings import BytesWriter

from warrenmq.bridges.ends.wire import BridgeWire, RemoteSink, RemoteSource
from warrenmq.bridges.pump import HELD_MAX_BYTES, Pump
from warrenmq.client.errors import ClientError
from warrenmq.client.url import BrokerUrl
from warrenmq.core.message.message import join_address
from warrenmq.protocols.amqp091.codec import frames, methods
from warrenmq.protocols.amqp091.codec.arguments import flag, long_long, short, short_string

BODY_MAX_BYTES = 1_000_000
ADDRESS = join_address(b"", b"queue")


def encoded(method, arguments, body=None):
    out = BytesWriter()
    frames.write_method(out, 1, method, arguments)
    if body is not None:
        frames.write_content_header(out, 1, b"\0\0", len(body))
        for start in range(0, len(body), 100_000):
            frames.write_frame(out, frames.BODY, 1, body[start : start + 100_000])
    return out.getvalue()


def delivery(tag, body):
    fields = short_string(b"tag") + long_long(tag) + flag(False) + ADDRESS
    return encoded(methods.BASIC_DELIVER, fields, body)


def sent_frames(wire):
    data, at = b"".join(wire.take_output()), 0
    while at < len(data):
        end = at + 7 + int.from_bytes(data[at + 3 : at + 7])
        yield data[at], data[at + 7 : end]
        at = end + 1


class Rig:
    def __init__(self):
        self.source, self.sink = self._wire(), self._wire()
        self.is_reading = True
        self.timers = []
        self.source.source = RemoteSource(self.source, False, self._set_reading)
        self.sink.sink = RemoteSink(self.sink, lambda: None)
        ends = (self.source.source, self.sink.sink)
        self.pump = Pump(*ends, True, None, None, None, self._call_later, lambda: None)

    def published(self):
        bodies = [payload for kind, payload in sent_frames(self.sink) if kind == frames.BODY]
        self.pump.drain()
        return bodies

    def acks(self):
        return [(int.from_bytes(ack[4:12]), bool(ack[12])) for _, ack in sent_frames(self.source)]

    def _wire(self):
        wire = BridgeWire(BrokerUrl(), "/", "test", 0, BODY_MAX_BYTES, lambda _: None, lambda: None)
        wire.take_output()
        return wire

    def _set_reading(self, is_reading):
        self.is_reading = is_reading

    def _call_later(self, _, action):
        self.timers.append(action)


@pytest.mark.parametrize("seed", range(25))
def test_a_message_is_acknowledged_once_and_only_after_it_is_stored(seed):
    random, rig, count = Random(seed), Rig(), 200
    delivered, published, unacked, unconfirmed, returned, stored = 0, 0, set(), {}, set(), set()
    for _ in range(20_000):
        for _ in range(min(random.randrange(4), count - delivered) if rig.is_reading else 0):
            delivered += 1
            unacked.add(delivered)
            rig.source.read(delivery(delivered, b"%d" % delivered))
        for body in rig.published():
            published += 1
            unconfirmed[published] = int(body)
            if random.random() < 0.03:
                returned.add(published)
                why = short(312) + short_string(b"NO_ROUTE") + ADDRESS
                rig.sink.read(encoded(methods.BASIC_RETURN, why, body))
        if unconfirmed and random.random() < 0.7:
            tag = random.choice(list(unconfirmed))
            is_multiple, is_ack = random.random() < 0.3, random.random() < 0.9
            for each in [t for t in unconfirmed if t == tag or (is_multiple and t < tag)]:
                number = unconfirmed.pop(each)
                if is_ack and each not in returned:
                    stored.add(number)
            method = methods.BASIC_ACK if is_ack else methods.BASIC_NACK
            rig.sink.read(encoded(method, long_long(tag) + flag(is_multiple)))
        if rig.timers:
            rig.timers.pop()()
        for tag, is_multiple in rig.acks():
            # RabbitMQ closes the channel over a tag that is not outstanding.
            assert tag in unacked
            covered = {each for each in unacked if each == tag or (is_multiple and each < tag)}
            assert covered <= stored
            unacked -= covered
        if delivered == count and not unacked:
            break
    assert (delivered, unacked, rig.pump.forwarded, rig.pump.pending()) == (count, set(), count, 0)


def test_a_destination_that_never_confirms_pauses_the_source():
    rig, body, taken = Rig(), bytes(100_000), 0
    while rig.is_reading and taken < 100:
        taken += 1
        rig.source.read(delivery(taken, body))
        rig.published()
    assert HELD_MAX_BYTES - 2 * len(body) < taken * len(body) < HELD_MAX_BYTES + len(body)
    rig.sink.read(encoded(methods.BASIC_ACK, long_long(taken) + flag(True)))
    assert rig.is_reading
    assert rig.acks() == [(taken, True)]


def test_a_body_beyond_the_nodes_limit_is_refused_by_its_header():
    with pytest.raises(ClientError, match="max_message_size is 1000000"):
        Rig().source.read(delivery(1, bytes(BODY_MAX_BYTES + 1))[:100])


def test_damaged_input_raises_only_what_ends_the_connection():
    random = Random(1)
    whole = delivery(1, b"one") + encoded(methods.BASIC_ACK, long_long(1) + flag(True))
    refused = 0
    for _ in range(1000):
        damaged, rig = bytearray(whole), Rig()
        damaged[random.randrange(len(damaged))] = random.choice([0, 1, 2, 3, 50, 128, 255])
        for wire in (rig.source, rig.sink):
            refused += 1
            with suppress(ClientError):
                wire.read(bytes(damaged))
                refused -= 1
    assert refused > 0
