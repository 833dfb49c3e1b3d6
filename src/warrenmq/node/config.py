"""A node's settings. An option beats an environment variable, which beats rabbitmq.conf."""

import logging
import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

from warrenmq.clients.settings import CERTIFICATE_LOGINS, MECHANISMS, ClientSettings
from warrenmq.links.names import full_name, host_of, parse_port
from warrenmq.node import config_values as values
from warrenmq.node.client_tls import client_tls
from warrenmq.node.config_file import ConfigFile
from warrenmq.node.errors import NodeError

T = TypeVar("T")

DEFAULT_AMQP_PORT: Final = 5672
CLUSTER_PORT_OFFSET: Final = 20_000
# Leaves room for etcd's peer port, 100 above the cluster port.
_CLUSTER_PORT_MAX: Final = 65_435
_SYSTEM_CONFIG: Final = Path("/etc/rabbitmq/rabbitmq.conf")
# RabbitMQ's own ceiling.
_MESSAGE_SIZE_MAX_BYTES: Final = 512 * 1024 * 1024
_LOCATORS: Final = {
    "client-local": "client-local",
    "balanced": "balanced",
    "min-masters": "balanced",
    "random": "random",
}
_LOG_LEVELS: Final = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "notice": logging.INFO,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "critical": logging.CRITICAL,
    "none": logging.CRITICAL + 1,
}


@dataclass(frozen=True)
class Options:
    """What the command line said."""

    name: str | None = None
    port: int | None = None
    data_dir: Path | None = None
    config_file: Path | None = None


class Listener(NamedTuple):
    # None is every interface.
    host: str | None
    port: int
    tls: ssl.SSLContext | None = None


class Seed(NamedTuple):
    """The first user and vhost of a new cluster."""

    user: str
    password: str
    vhost: str


@dataclass(frozen=True)
class Config:
    name: str
    # The host part was not given but taken from this machine, whose name may change.
    host_implied: bool
    # The data folder, or None for one below `data_base`.
    data_dir: Path | None
    data_base: Path
    config_file: Path | None
    listeners: tuple[Listener, ...]
    backlog: int
    dist_interface: str | None
    dist_port: int
    clients: ClientSettings
    seed: Seed
    queue_locator: str
    # A fraction of the machine's memory, or bytes.
    memory_limit: float | int
    disk_free_limit: int
    log_level: int
    warnings: tuple[str, ...]


def load_config(options: Options, environ: Mapping[str, str]) -> Config:
    path = _config_path(options, environ)
    file = ConfigFile.read(path, environ) if path else ConfigFile("", "", environ)
    given_name = options.name or environ.get("RABBITMQ_NODENAME", "").strip() or "rabbit"
    try:
        name = full_name(given_name)
    except ValueError as error:
        raise NodeError(str(error)) from error
    listeners = _listeners(file, options, environ)
    # Accepted for the sake of existing files: a majority decides, whatever this says.
    file.take(
        "cluster_partition_handling",
        values.one_of("ignore", "autoheal", "pause_minority", "pause_if_all_down"),
        None,
    )
    # A node named for localhost cannot have peers elsewhere.
    local = "127.0.0.1" if host_of(name) in ("localhost", "127.0.0.1") else None
    return Config(
        name=name,
        host_implied="@" not in given_name,
        data_dir=options.data_dir or _variable(environ, "RABBITMQ_MNESIA_DIR", Path),
        data_base=data_base(environ),
        config_file=path,
        listeners=listeners,
        backlog=file.take("tcp_listen_options.backlog", values.integer(1, 2**31 - 1), 4096),
        dist_interface=file.take("distribution.listener.interface", values.ip_address, local),
        dist_port=_dist_port(file, environ, listeners),
        clients=_client_settings(file),
        seed=_seed(file, environ),
        queue_locator=_queue_locator(file),
        memory_limit=_memory_limit(file),
        disk_free_limit=file.take("disk_free_limit.absolute", values.size, 50_000_000),
        log_level=_LOG_LEVELS[file.take("log.console.level", values.one_of(*_LOG_LEVELS), "info")],
        warnings=tuple(file.warnings()),
    )


def data_base(environ: Mapping[str, str]) -> Path:
    """The folder that holds a data folder for each node."""
    shared = environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return _variable(environ, "RABBITMQ_MNESIA_BASE", Path) or Path(shared, "warrenmq")


def cluster_port_for(amqp_port: int) -> int:
    above = amqp_port + CLUSTER_PORT_OFFSET
    return above if above <= _CLUSTER_PORT_MAX else amqp_port - CLUSTER_PORT_OFFSET


def _variable(environ: Mapping[str, str], name: str, read: Callable[[str], T]) -> T | None:
    value = environ.get(name, "").strip()
    try:
        return read(value) if value else None
    except ValueError as error:
        raise NodeError(f"{name}: {error}") from error


def _config_path(options: Options, environ: Mapping[str, str]) -> Path | None:
    if options.config_file:
        return options.config_file
    if path := _variable(environ, "RABBITMQ_CONFIG_FILE", Path):
        # RabbitMQ lets this variable leave out the extension.
        completed = Path(f"{path}.conf")
        return completed if not os.path.isfile(path) and os.path.isfile(completed) else path
    return _SYSTEM_CONFIG if os.path.isfile(_SYSTEM_CONFIG) else None


def _listeners(
    file: ConfigFile, options: Options, environ: Mapping[str, str]
) -> tuple[Listener, ...]:
    named = file.take_all("listeners.tcp", values.endpoint)
    none = file.take("listeners.tcp", values.one_of("none"), None)
    plain = [Listener(*named[name]) for name in sorted(named, key=lambda name: name != "default")]
    port = options.port or _variable(environ, "RABBITMQ_NODE_PORT", parse_port)
    host = _variable(environ, "RABBITMQ_NODE_IP_ADDRESS", values.ip_address)
    if plain or port or not none:
        first = plain[0] if plain else Listener(None, DEFAULT_AMQP_PORT)
        plain[:1] = [Listener(host or first.host, port or first.port)]

    secure = file.take_all("listeners.ssl", values.endpoint)
    file.take("listeners.ssl", values.one_of("none"), None)
    tls = client_tls(file, f"listeners.ssl.{next(iter(secure))}") if secure else None
    return (*plain, *(Listener(*endpoint, tls) for endpoint in secure.values()))


def _dist_port(
    file: ConfigFile, environ: Mapping[str, str], listeners: tuple[Listener, ...]
) -> int:
    read = values.integer(1, _CLUSTER_PORT_MAX)
    amqp_port = next((each.port for each in listeners if not each.tls), DEFAULT_AMQP_PORT)
    port = file.take("distribution.listener.port_range.min", read, cluster_port_for(amqp_port))
    return _variable(environ, "RABBITMQ_DIST_PORT", read) or port


def _client_settings(file: ConfigFile) -> ClientSettings:
    usual = ClientSettings()
    short, long = values.integer(0, 2**16 - 1), values.integer(1, 2**53)
    mechanisms = file.take_all("auth_mechanisms", values.one_of(*MECHANISMS)).values()
    return ClientSettings(
        heartbeat=file.take("heartbeat", short, usual.heartbeat),
        frame_max=file.take("frame_max", _frame_max, usual.frame_max),
        channel_max=file.take("channel_max", short, usual.channel_max),
        max_message_size=file.take(
            "max_message_size", values.integer(1, _MESSAGE_SIZE_MAX_BYTES), usual.max_message_size
        ),
        consumer_timeout=file.take("consumer_timeout", long, usual.consumer_timeout),
        handshake_timeout=file.take("handshake_timeout", long, usual.handshake_timeout),
        loopback_users=_loopback_users(file, usual.loopback_users),
        auth_mechanisms=tuple(dict.fromkeys(mechanisms)) or usual.auth_mechanisms,
        ssl_cert_login_from=file.take(
            "ssl_cert_login_from", values.one_of(*CERTIFICATE_LOGINS), usual.ssl_cert_login_from
        ),
        ssl_cert_login_san_type=file.take(
            "ssl_cert_login_san_type",
            values.one_of("dns", "ip", "email", "uri"),
            usual.ssl_cert_login_san_type,
        ),
        ssl_cert_login_san_index=file.take(
            "ssl_cert_login_san_index", short, usual.ssl_cert_login_san_index
        ),
    )


def _frame_max(value: str) -> int:
    return 0 if value == "0" else values.integer(4096, 2**32 - 1)(value)


def _loopback_users(file: ConfigFile, usual: tuple[str, ...]) -> tuple[str, ...]:
    none = file.take("loopback_users", values.one_of("none"), None)
    users = dict.fromkeys(() if none else usual, True)
    users |= file.take_all("loopback_users", values.boolean)
    return tuple(user for user, restricted in users.items() if restricted)


def _seed(file: ConfigFile, environ: Mapping[str, str]) -> Seed:
    def setting(key: str, default: str) -> str:
        in_file = file.take(key, values.text, default)
        return _variable(environ, f"RABBITMQ_{key.upper()}", values.text) or in_file

    return Seed(
        setting("default_user", "guest"),
        setting("default_pass", "guest"),
        setting("default_vhost", "/"),
    )


def _queue_locator(file: ConfigFile) -> str:
    read = values.one_of(*_LOCATORS)
    older = file.take("queue_master_locator", read, "client-local")
    return _LOCATORS[file.take("queue_leader_locator", read, older)]


def _memory_limit(file: ConfigFile) -> float | int:
    relative = file.take("vm_memory_high_watermark.relative", values.fraction, 0.4)
    return file.take("vm_memory_high_watermark.absolute", values.size, relative)
