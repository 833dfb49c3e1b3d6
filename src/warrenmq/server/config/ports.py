"""Where a node listens. One AMQP port settles all the others, so nodes can share a machine."""

import ipaddress
from typing import Final, NamedTuple

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.port_offsets import (
    ETCD_PORT_OFFSET,
    PORT_MAX,
    cluster_port_for,
    management_port_for,
    prometheus_port_for,
)
from warrenmq.server.config.tls import tls_context
from warrenmq.server.links.names import parse_port
from warrenmq.server.ports import listener_text
from warrenmq.server.tls import ServerTls

DEFAULT_AMQP_PORT: Final = 5672


class ListenerSettings(NamedTuple):
    # None is every interface.
    host: str | None
    port: int
    tls: ServerTls | None = None

    def __str__(self) -> str:
        return listener_text(self.host, self.port) + (" (TLS)" if self.tls else "")


def amqp_listeners(file: ConfigFile, port_option: int | None) -> tuple[ListenerSettings, ...]:
    """The main listener comes first: it is the one that options and variables change."""
    named = file.take_all("listeners.tcp", values.endpoint)
    none = file.take("listeners.tcp", values.one_of("none"), None)
    plain = [
        ListenerSettings(*named[name]) for name in sorted(named, key=lambda name: name != "default")
    ]
    port = port_option or file.variable("RABBITMQ_NODE_PORT", parse_port)
    host = file.variable("RABBITMQ_NODE_IP_ADDRESS", values.ip_address)
    if plain or port or not none:
        first = plain[0] if plain else ListenerSettings(None, DEFAULT_AMQP_PORT)
        plain[:1] = [ListenerSettings(host or first.host, port or first.port)]

    secure = file.take_all("listeners.ssl", values.endpoint)
    file.take("listeners.ssl", values.one_of("none"), None)
    if not secure:
        file.dismiss("ssl_options", "there is no listeners.ssl")
        return tuple(plain)
    tls = tls_context(file, "ssl_options", f"listeners.ssl.{next(iter(secure))}")
    return (*plain, *(ListenerSettings(*endpoint, tls) for endpoint in secure.values()))


def cluster_port(file: ConfigFile, amqp: tuple[ListenerSettings, ...], cores: int) -> int:
    read = values.integer(1, PORT_MAX - ETCD_PORT_OFFSET)
    default = cluster_port_for(_main_port(amqp))
    port = file.take("distribution.listener.port_range.min", read, default)
    key = "distribution.listener.port_range.max"
    if file.take(key, values.integer(port, PORT_MAX), PORT_MAX) < port + cores - 1:
        raise file.error(key, f"{cores} cores need the ports {port} to {port + cores - 1}")
    return file.variable("RABBITMQ_DIST_PORT", read) or port


def management_listeners(
    file: ConfigFile, amqp: tuple[ListenerSettings, ...]
) -> tuple[ListenerSettings, ...]:
    """As in RabbitMQ, any port that is set replaces the default one."""
    default = ListenerSettings(default_host(amqp), management_port_for(_main_port(amqp)))
    host = file.take("management.tcp.ip", values.ip_address, default.host)
    listeners = _http_listeners(file, "management", default.host)
    if older := _older_management_listener(file, default._replace(host=host)):
        same = [each for each in listeners if each.port == older.port]
        if not same:
            listeners += (older,)
        elif older.tls or older.host not in (host, same[0].host) or same[0].tls:
            key = f"management.listener.{file.keys_below('management.listener')[0]}"
            raise file.error(key, f"another management listener has port {older.port}")
    if not listeners:
        _refuse_plain_default(file, "management")
    return listeners or (default._replace(host=host),)


def _older_management_listener(
    file: ConfigFile, default: ListenerSettings
) -> ListenerSettings | None:
    prefix = "management.listener"
    port = file.take(f"{prefix}.port", parse_port, None)
    host = file.take(f"{prefix}.ip", values.ip_address, None)
    tls = None
    if file.take(f"{prefix}.ssl", values.boolean, False):
        tls = tls_context(file, f"{prefix}.ssl_opts", f"{prefix}.ssl")
    else:
        file.dismiss(f"{prefix}.ssl_opts", f"{prefix}.ssl is not true")
    if not (port or host or tls):
        return None
    return ListenerSettings(host or default.host, port or default.port, tls)


def prometheus_listeners(
    file: ConfigFile, amqp: tuple[ListenerSettings, ...]
) -> tuple[ListenerSettings, ...]:
    """Closed, unless a port is set or the plugin is enabled."""
    listeners = _http_listeners(file, "prometheus", default_host(amqp))
    if file.take("prometheus.tcp.listener", values.one_of("none"), None):
        listeners = tuple(each for each in listeners if each.tls)
    elif not listeners and file.plugin_enabled("rabbitmq_prometheus"):
        _refuse_plain_default(file, "prometheus")
        host = file.take("prometheus.tcp.ip", values.ip_address, default_host(amqp))
        return (ListenerSettings(host, prometheus_port_for(_main_port(amqp))),)
    if not listeners:
        file.dismiss("prometheus.authentication", "there is no Prometheus port")
    return listeners


def _refuse_plain_default(file: ConfigFile, service: str) -> None:
    """Whoever gives a certificate, and no port at all, does not expect to be served without TLS."""
    reason = f"there is no {service}.ssl.port, so a port would open without TLS"
    file.refuse(f"{service}.ssl.certfile", reason)


def _http_listeners(
    file: ConfigFile, service: str, host_if_unset: str | None
) -> tuple[ListenerSettings, ...]:
    listeners = []
    for kind in ("tcp", "ssl"):
        prefix = f"{service}.{kind}"
        if port := file.take(f"{prefix}.port", parse_port, None):
            host = file.take(f"{prefix}.ip", values.ip_address, host_if_unset)
            tls = tls_context(file, prefix, f"{prefix}.port") if kind == "ssl" else None
            listeners.append(ListenerSettings(host, port, tls))
        elif prefix != "management.tcp":
            file.dismiss(prefix, f"there is no {prefix}.port")
    return tuple(listeners)


def _main_port(amqp: tuple[ListenerSettings, ...]) -> int:
    return amqp[0].port if amqp and not amqp[0].tls else DEFAULT_AMQP_PORT


def default_host(amqp: tuple[ListenerSettings, ...]) -> str | None:
    """A node that keeps AMQP to its own machine does the same with its other ports."""
    local = [
        each.host for each in amqp if each.host and ipaddress.ip_address(each.host).is_loopback
    ]
    return local[0] if amqp and len(local) == len(amqp) else None
