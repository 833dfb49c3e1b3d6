"""The keys of rabbitmq.conf for the stream protocol."""

from typing import Final

from warrenmq.protocols.stream.settings import AdvertisedAddress, StreamProtocolSettings
from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.ports import ListenerSettings
from warrenmq.server.config.protocols import ProtocolListener, ProtocolSettings, tcp_listeners
from warrenmq.server.links.names import parse_port

DEFAULT_PORT: Final = 5552


def read_settings(file: ConfigFile, amqp: tuple[ListenerSettings, ...]) -> ProtocolSettings:
    """An empty host stands for the one in the node's name."""
    listeners = tcp_listeners(file, amqp, "stream", DEFAULT_PORT)
    default = StreamProtocolSettings()
    host = file.take("stream.advertised_host", _host, "")
    own = StreamProtocolSettings(
        frame_max=file.take("stream.frame_max", _frame_max, default.frame_max),
        heartbeat=file.take("stream.heartbeat", values.integer(0, 2**16 - 1), default.heartbeat),
        address=_address(
            host,
            file.take("stream.advertised_port", parse_port, None),
            [each for each in listeners if not each.address.tls],
        ),
        tls_address=_address(
            file.take("stream.advertised_tls_host", _host, host),
            file.take("stream.advertised_tls_port", parse_port, None),
            [each for each in listeners if each.address.tls],
        ),
    )
    return ProtocolSettings("stream", listeners, own, has_core_ports=True)


def _address(
    host: str, port: int | None, listeners: list[ProtocolListener]
) -> AdvertisedAddress | None:
    return (host, port or listeners[0].address.port) if listeners else None


def _host(value: str) -> str:
    if not 0 < len(value) <= 255:
        raise ValueError("expected a host name of up to 255 characters")
    return value


def _frame_max(value: str) -> int:
    return 0 if value == "0" else values.integer(4096, 2**31 - 1)(value)
