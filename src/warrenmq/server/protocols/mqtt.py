"""Starts MQTT on a node."""

from dataclasses import replace

from warrenmq.core.broker.broker import Broker
from warrenmq.protocols.mqtt.service import MqttService
from warrenmq.protocols.mqtt.settings import MqttSettings
from warrenmq.server.config.protocols import ProtocolSettings
from warrenmq.server.protocols import StartedProtocol


def start(broker: Broker, settings: ProtocolSettings) -> StartedProtocol:
    assert isinstance(settings.own, MqttSettings)
    # No message may be larger than `max_message_size`, whatever its protocol.
    largest = min(settings.own.max_packet_size_authenticated, broker.settings.max_message_size)
    service = MqttService(broker, replace(settings.own, max_packet_size_authenticated=largest))
    return StartedProtocol(service.connect, service.stop)
