"""MQTT on the bench: one node in this process, with a simulated clock and disk."""

from types import SimpleNamespace

from paho.mqtt.properties import VariableByteIntegers

from tests.support.client_bench import Bench, Client
from tests.support.mqtt_clients import CONNACK, connect_packet, packet, parse_publish, string
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import FeatureLevel
from warrenmq.protocols.mqtt.service import MqttService
from warrenmq.protocols.mqtt.settings import MqttSettings


class MqttBench(Bench):
    def __init__(self, supervisor=None, authenticator=None, level=LEVEL_0_2, **settings):
        super().__init__(supervisor, authenticator)
        self.catalog.load(3, [*self.catalog.records(), FeatureLevel(level)])
        self.mqtt = MqttService(self.broker, MqttSettings(**settings))

    def dial_mqtt(self):
        def accept(_, *arguments):
            return self.service.accept(self.mqtt.connect, *arguments)

        return BenchDevice(
            SimpleNamespace(clock=self.clock, service=SimpleNamespace(accept=accept)), True
        )

    def device(self, client_id, *filters, qos=0, **options):
        device = self.dial_mqtt()
        assert device.ask(connect_packet(client_id, **options))[0][0] == CONNACK
        for text in filters:
            device.ask(subscribe_packet(text, qos))
        return device


def subscribe_packet(text, qos=0):
    return packet(0x82, b"\0\1\0" + string(text) + bytes([qos]))


class BenchDevice(Client):
    def ask(self, *pieces):
        self.offer(b"".join(pieces))
        self._clock.run(100)
        return self.packets()

    def packets(self):
        """The first byte and the content of each that has come whole."""
        found, at, data = [], 0, self._incoming
        while at < len(data):
            length, width = VariableByteIntegers.decode(data[at + 1 : at + 5])
            end = at + 1 + width + length
            if end > len(data):
                break
            found.append((data[at], bytes(data[end - length : end])))
            at = end
        del data[:at]
        return found

    def payloads(self):
        return [parse_publish(*each).payload for each in self.ask() if each[0] >> 4 == 3]
