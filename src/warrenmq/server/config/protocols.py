"""The protocols that a plugin switches on, and the ports that they listen on."""

from collections.abc import Mapping
from importlib import import_module
from itertools import count
from typing import Final, NamedTuple

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.port_offsets import NODE_NUMBER_VARIABLE, PORT_MAX
from warrenmq.server.config.ports import ListenerSettings, default_host
from warrenmq.server.config.tls import tls_context
from warrenmq.server.errors import NodeError
from warrenmq.server.links.names import parse_port

# Each has a module of its name here, with `read_settings`, and in `server/protocols`, with
# `start`. Neither is imported unless one of its plugins is enabled.
PLUGINS_OF: Final[Mapping[str, tuple[str, ...]]] = {
    "stream": ("rabbitmq_stream", "rabbitmq_stream_management"),
    "mqtt": ("rabbitmq_mqtt", "rabbitmq_web_mqtt"),
    "stomp": ("rabbitmq_stomp", "rabbitmq_web_stomp"),
}


class WebSocketSettings(NamedTuple):
    path: str
    # What a client may ask for, best first.
    subprotocols: tuple[str, ...]
    # Whether a client that asks for none of them is refused.
    needs_subprotocol: bool = False
    # Whether output goes in text frames, as far as it is UTF-8.
    sends_text: bool = False


class ProtocolListener(NamedTuple):
    # As RabbitMQ lists it: "mqtt/ssl", "http/web-stomp".
    label: str
    address: ListenerSettings
    proxy_protocol: bool = False
    websocket: WebSocketSettings | None = None
    # Whether its clients come and go in their thousands at once.
    is_crowded: bool = False


class ProtocolSettings(NamedTuple):
    name: str
    listeners: tuple[ProtocolListener, ...]
    # The protocol's own settings.
    own: object
    # Whether a client must be able to reach one core of a machine, and not just any.
    has_core_ports: bool = False
    # How far this core's own ports are above those that the cores share.
    port_shift: int = 0

    def for_core(self, number: int, cores: int) -> "ProtocolSettings":
        """A surplus core has no listeners."""
        if number > cores:
            return self._replace(listeners=())
        if not self.has_core_ports or cores == 1:
            return self
        ports = {each.address.port for each in self.listeners}
        shift = number * next(step for step in count(1) if _are_apart(ports, step, cores))
        if max(ports, default=0) + shift > PORT_MAX:
            raise NodeError(f"the {self.name} ports are too high for each core to have one above")
        own = tuple(
            each._replace(address=each.address._replace(port=each.address.port + shift))
            for each in self.listeners
        )
        return self._replace(listeners=self.listeners + own, port_shift=shift)


def _are_apart(ports: set[int], step: int, cores: int) -> bool:
    spread = [port + step * number for port in ports for number in range(cores + 1)]
    return len(spread) == len(set(spread))


def protocol_settings(
    file: ConfigFile, amqp: tuple[ListenerSettings, ...]
) -> tuple[ProtocolSettings, ...]:
    enabled = []
    for name, plugins in PLUGINS_OF.items():
        for plugin in plugins:
            # The plugin for WebSocket brings the plain one with it.
            if not any(map(file.plugin_enabled, plugins[plugins.index(plugin) :])):
                file.dismiss(plugin.removeprefix("rabbitmq_"), f"{plugin} is not enabled")
        if any(map(file.plugin_enabled, plugins)):
            enabled.append(import_module(f"{__package__}.{name}").read_settings(file, amqp))
    return tuple(enabled)


def _node_number(file: ConfigFile) -> int | None:
    return file.variable(NODE_NUMBER_VARIABLE, values.integer(1, 100))


def tcp_listeners(
    file: ConfigFile, amqp: tuple[ListenerSettings, ...], name: str, default_port: int
) -> tuple[ProtocolListener, ...]:
    """From `NAME.listeners.*`. As in RabbitMQ, TLS has the certificate of `ssl_options`."""
    plain = file.take_all(f"{name}.listeners.tcp", values.endpoint)
    if not file.take(f"{name}.listeners.tcp", values.one_of("none"), None) and not plain:
        plain = {"default": (default_host(amqp), default_port + (_node_number(file) or 1) - 1)}
    secure = file.take_all(f"{name}.listeners.ssl", values.endpoint)
    file.take(f"{name}.listeners.ssl", values.one_of("none"), None)
    is_proxied = file.take(f"{name}.proxy_protocol", values.boolean, False)
    listeners = [
        ProtocolListener(name, ListenerSettings(*endpoint), is_proxied)
        for endpoint in plain.values()
    ]
    if secure:
        tls = tls_context(file, "ssl_options", f"{name}.listeners.ssl.{next(iter(secure))}")
        listeners += [
            ProtocolListener(f"{name}/ssl", ListenerSettings(*endpoint, tls), is_proxied)
            for endpoint in secure.values()
        ]
    return tuple(listeners)


def websocket_listeners(
    file: ConfigFile,
    amqp: tuple[ListenerSettings, ...],
    name: str,
    default_port: int,
    websocket: WebSocketSettings,
) -> tuple[ProtocolListener, ...]:
    """From `web_NAME.*`, if that plugin is enabled."""
    prefix = f"web_{name}"
    if not file.plugin_enabled(f"rabbitmq_{prefix}"):
        return ()
    websocket = websocket._replace(path=file.take(f"{prefix}.ws_path", values.text, websocket.path))
    is_proxied = file.take(f"{prefix}.proxy_protocol", values.boolean, False)
    host = default_host(amqp)
    listeners = []
    if not file.take(f"{prefix}.tcp.listener", values.one_of("none"), None):
        # The ports next to it are the other nodes' management ports.
        default_port += 100 * (_node_number(file) or 0)
        port = file.take(f"{prefix}.port", values.integer(1, PORT_MAX), default_port)
        address = ListenerSettings(
            file.take(f"{prefix}.tcp.ip", values.ip_address, host),
            file.take(f"{prefix}.tcp.port", parse_port, port),
        )
        listeners.append(ProtocolListener(f"http/web-{name}", address, is_proxied, websocket))
    file.take(f"{prefix}.ssl.listener", values.one_of("none"), None)
    if secure_port := file.take(f"{prefix}.ssl.port", parse_port, None):
        address = ListenerSettings(
            file.take(f"{prefix}.ssl.ip", values.ip_address, host),
            secure_port,
            tls_context(file, f"{prefix}.ssl", f"{prefix}.ssl.port"),
        )
        listeners.append(ProtocolListener(f"https/web-{name}", address, is_proxied, websocket))
    else:
        file.refuse(f"{prefix}.ssl.certfile", f"there is no {prefix}.ssl.port")
    return tuple(listeners)
