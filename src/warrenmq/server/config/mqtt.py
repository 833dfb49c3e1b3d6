"""The keys of `rabbitmq_mqtt` and `rabbitmq_web_mqtt`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

from warrenmq.core.message.message import NAME_MAX_BYTES
from warrenmq.protocols.mqtt.settings import NEVER, MqttSettings
from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.ports import ListenerSettings
from warrenmq.server.config.protocols import (
    ProtocolSettings,
    WebSocketSettings,
    tcp_listeners,
    websocket_listeners,
)

_WEBSOCKET: Final = WebSocketSettings("/ws", ("mqtt", "mqttv3.1"), needs_subprotocol=True)
_SHORT_MAX: Final = 2**16 - 1
_PACKET_SIZE: Final = values.integer(1, 268_435_455)


def read_settings(file: ConfigFile, amqp: tuple[ListenerSettings, ...]) -> ProtocolSettings:
    tcp = tcp_listeners(file, amqp, "mqtt", 1883)
    listeners = tuple(each._replace(is_crowded=True) for each in tcp)
    listeners += websocket_listeners(file, amqp, "mqtt", 15675, _WEBSOCKET)
    return ProtocolSettings("mqtt", listeners, _own_settings(file))


def _own_settings(file: ConfigFile) -> MqttSettings:
    parsers: dict[str, Callable[[str], Any]] = {
        "vhost": values.text,
        "exchange": _exchange,
        "allow_anonymous": values.boolean,
        "ssl_cert_login": values.boolean,
        "ssl_cert_client_id_from": values.one_of("distinguished_name", "subject_alternative_name"),
        "ssl_cert_login_san_type": values.one_of("dns", "ip", "email", "uri"),
        "ssl_cert_login_san_index": values.integer(0, _SHORT_MAX),
        "disconnect_on_unauthorized": values.boolean,
        "max_session_expiry_interval_seconds": _expiry,
        "prefetch": values.integer(1, _SHORT_MAX),
        "durable_queue_type": values.one_of("classic", "quorum"),
        "sparkplug": values.boolean,
        "topic_alias_maximum": values.integer(0, _SHORT_MAX),
        "login_timeout": values.integer(1, 2**31),
        "max_packet_size_unauthenticated": _PACKET_SIZE,
        "max_packet_size_authenticated": _PACKET_SIZE,
    }
    given: dict[str, Any] = {
        name: file.take(f"mqtt.{name}", parse, None) for name, parse in parsers.items()
    }
    return replace(MqttSettings(), **{k: v for k, v in given.items() if v is not None})


def _exchange(value: str) -> str:
    if not 0 < len(value.encode()) <= NAME_MAX_BYTES:
        raise ValueError(f"expected the name of a topic exchange, of 1 to {NAME_MAX_BYTES} bytes")
    return value


def _expiry(value: str) -> int:
    return NEVER if value == "infinity" else values.integer(0, NEVER)(value)
