"""MQTT clients with persistent sessions, which come back through any node when they lose theirs."""

import threading
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count
from random import Random

from tests.support.messaging import eventually
from tests.support.mqtt_clients import PUBACK, PUBCOMP, PUBREC, PUBREL, MqttWire, parse_publish

MQTT_PORT = 1883
# A client that hears nothing for this long tries another node.
SILENCE_S = 3
RECONNECT_S = 0.2
# Publishes that are in flight together.
BURST = 5
# A client hangs up on this share of the packets that it gets, since a fault seldom comes just
# between the steps of an exchange.
HANG_UP_CHANCE = 0.005


class RoamingClient:
    def __init__(self, devices, name):
        self.devices = devices
        self.name = name
        self._random = Random(name)
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        while not self.devices.is_over:
            host = self._random.choice(self.devices.hosts)
            # A refusal, or a packet that is cut short, fails an assertion or an index.
            with (
                suppress(OSError, AssertionError, IndexError, TypeError),
                closing(MqttWire(MQTT_PORT, host.ip, SILENCE_S)) as wire,
            ):
                self.serve(wire.connect(self.name, clean=False, SessionExpiryInterval=3_600))
            time.sleep(RECONNECT_S)

    def read(self, wire):
        packet = wire.read()
        if self._random.random() < HANG_UP_CHANCE:
            raise ConnectionAbortedError
        return packet


class RoamingPublisher(RoamingClient):
    def __init__(self, devices, qos):
        self.qos = qos
        self.acknowledged = set()
        self._numbers = count(1)
        # By packet id: its payload, or None once PUBREC has come.
        self.unfinished = {}
        super().__init__(devices, f"publisher-{qos}")

    def serve(self, wire):
        for packet_id, payload in self.unfinished.items():
            if payload is None:
                wire.ack(PUBREL, packet_id)
            else:
                wire.publish("drill", payload, self.qos, packet_id, is_repeat=True)
        while not self.devices.is_over:
            while self.unfinished:
                self._take_answer(wire)
            time.sleep(BURST / self.devices.rate)
            # The same few ids again and again, so that one which is remembered too long shows.
            for packet_id in range(1, BURST + 1) if self.devices.is_publishing else ():
                self.unfinished[packet_id] = b"%d/%d" % (self.qos, next(self._numbers))
                wire.publish("drill", self.unfinished[packet_id], self.qos, packet_id)

    def _take_answer(self, wire):
        first, content = self.read(wire)
        assert first in (PUBACK, PUBREC, PUBCOMP)
        packet_id, is_accepted = int.from_bytes(content[:2]), content[2:3] < b"\x80"
        if first != PUBCOMP and is_accepted:
            self.acknowledged.add(self.unfinished[packet_id])
        if first == PUBREC and is_accepted:
            self.unfinished[packet_id] = None
            wire.ack(PUBREL, packet_id)
        else:
            del self.unfinished[packet_id]


class RoamingSubscriber(RoamingClient):
    def __init__(self, devices):
        self.is_subscribed = False
        self.received = Counter()
        self._unreleased = set()
        super().__init__(devices, "subscriber")

    def serve(self, wire):
        if not self.is_subscribed:
            self.is_subscribed = wire.subscribe("drill", 2) == 2
        while not self.devices.is_over:
            first, content = self.read(wire)
            if first == PUBREL:
                self._unreleased.discard(int.from_bytes(content[:2]))
                wire.ack(PUBCOMP, int.from_bytes(content[:2]))
                continue
            assert first >> 4 == 3
            message = parse_publish(first, content)
            if message.packet_id not in self._unreleased:
                self.received[message.payload] += 1
            if message.qos == 2:
                self._unreleased.add(message.packet_id)
            wire.ack(PUBREC if message.qos == 2 else PUBACK, message.packet_id)


def mqtt_violations(acknowledged, received):
    """Each broken promise, as a line. `received` counts payloads, which begin with their QoS."""
    found = {
        "acknowledged MQTT messages were lost": sorted(acknowledged - received.keys()),
        "at QoS 2 came twice": [m for m, n in received.items() if n > 1 and m.startswith(b"2/")],
    }
    return [f"{len(which)} {what}: {which[:5]}" for what, which in found.items() if which]


class Devices:
    """One publisher at QoS 1, one at QoS 2, and their subscriber."""

    def __init__(self, hosts, rate):
        self.hosts = hosts
        self.rate = rate
        self.is_publishing, self.is_over = True, False
        self._subscriber = None
        self._publishers = []

    def start(self, timeout_s):
        self._subscriber = RoamingSubscriber(self)
        eventually(lambda: self._subscriber.is_subscribed, "the MQTT subscription", timeout_s)
        self._publishers = [RoamingPublisher(self, qos) for qos in (1, 2)]

    def await_progress(self, timeout_s):
        def counts():
            return [
                len(self._subscriber.received),
                *(len(p.acknowledged) for p in self._publishers),
            ]

        before = counts()
        eventually(lambda: all(map(int.__gt__, counts(), before)), "MQTT to go on", timeout_s)

    def finish(self, timeout_s):
        """Returns what went wrong."""
        if not self._publishers:
            return []
        self.is_publishing, received = False, self._subscriber.received

        def acknowledged():
            return set().union(*(each.acknowledged for each in self._publishers))

        def waiting():
            return [each.name for each in self._publishers if each.unfinished]

        late = []
        try:
            eventually(lambda: not waiting() and acknowledged() <= set(received), "", timeout_s)
        except AssertionError:
            late = [f"the MQTT {name} was never answered" for name in waiting()]
        self.is_over = True
        return late + mqtt_violations(acknowledged(), dict(received))

    def summary(self):
        counts = [f"{len(p.acknowledged):,} acknowledged at QoS {p.qos}" for p in self._publishers]
        received = sum(dict(self._subscriber.received).values()) if self._subscriber else 0
        return ", ".join([*counts, f"{received:,} received"])
