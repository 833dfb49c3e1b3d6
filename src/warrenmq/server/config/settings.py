"""A node's settings. An option beats an environment variable, which beats rabbitmq.conf."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Final, NamedTuple

from warrenmq.core.broker.settings import ClientSettings
from warrenmq.server.config import ports, values
from warrenmq.server.config.clients import client_settings
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.formation import FormationSettings, formation_settings
from warrenmq.server.config.logs import log_targets
from warrenmq.server.config.ports import ListenerSettings
from warrenmq.server.errors import NodeError
from warrenmq.server.links.names import full_name, host_of
from warrenmq.server.logs import LogTarget
from warrenmq.server.resources import Limits
from warrenmq.server.stores.etcd.process import ELECTION_TIMEOUT_MAX_MS, ELECTION_TIMEOUT_MS

_SYSTEM_CONFIG: Final = Path("/etc/rabbitmq/rabbitmq.conf")
_LOCATORS: Final = {
    "client-local": "client-local",
    "balanced": "balanced",
    "min-masters": "balanced",
    "random": "random",
}
# RabbitMQ's keys that people set and that mean nothing here. Knowing them also keeps them from
# being taken for misspellings of ours.
_NO_EFFECT: Final = {
    "it tunes RabbitMQ's internals": """
        background_gc_enabled background_gc_target_interval classic_queue cluster_keepalive_interval
        delegate_count hipe_compile initial_frame_max memory_monitor_interval
        mirroring_sync_batch_size mirroring_sync_max_throughput mnesia_table_loading_retry_limit
        mnesia_table_loading_retry_timeout net_ticktime num_acceptors queue_index_embed_msgs_below
        quorum_queue raft vm_memory_calculation_strategy vm_memory_high_watermark_paging_ratio
    """,
    "client sockets always have nodelay and keepalive, and the rest is left to the system": """
        tcp_listen_options
    """,
    "WarrenMQ does not have that feature": """
        amqp1_0 auth_http auth_ldap auth_oauth2 channel_max_per_node credential_validator
        default_limits default_policies default_users log.exchange log.journald log.syslog
        management.cors management.path_prefix mqtt proxy_protocol stomp stream web_mqtt web_stomp
    """,
    "figures are gathered when they are asked for": """
        collect_statistics collect_statistics_interval management.rates_mode
    """,
    "users come only from the cluster's own list": "auth_backends",
    "all of the log has one level and one destination": """
        log.channel log.connection log.federation log.mirroring log.queue log.ra log.upgrade
    """,
}


@dataclass(frozen=True)
class Options:
    """The settings given on the command line."""

    name: str | None = None
    port: int | None = None
    data_dir: Path | None = None
    config_file: Path | None = None


class DefaultUser(NamedTuple):
    """The first user and vhost of a new cluster."""

    user: str
    password: str
    vhost: str
    tags: tuple[str, ...]
    # Configure, write and read.
    permissions: tuple[str, str, str]


@dataclass(frozen=True)
class Config:
    """All of a node's settings, checked and with their defaults filled in."""

    name: str
    # The host part was not given but taken from this machine, whose name may change.
    host_implied: bool
    # The data folder, or None for one below `data_base`.
    data_dir: Path | None
    data_base: Path
    config_file: Path | None
    listeners: tuple[ListenerSettings, ...]
    backlog: int
    management: tuple[ListenerSettings, ...]
    prometheus: tuple[ListenerSettings, ...]
    dist_interface: str | None
    dist_port: int
    cluster_name: str | None
    formation: FormationSettings
    # Whether a new node joins as a RAM node.
    ram: bool
    # Whether the operator decides when the feature level rises.
    holds_level: bool
    election_timeout_ms: int
    seed: DefaultUser
    definitions: Path | None
    clients: ClientSettings
    queue_locator: str
    queue_type: str
    limits: Limits
    logs: tuple[LogTarget, ...]
    warnings: tuple[str, ...]

    @property
    def certificate_expiries(self) -> dict[str, datetime]:
        listeners = (*self.listeners, *self.management, *self.prometheus)
        return {str(tls.certfile): tls.expires_at for _, _, tls in listeners if tls}

    def listeners_by_purpose(self) -> dict[str, tuple[ListenerSettings, ...]]:
        return {
            "AMQP": self.listeners,
            "management": self.management,
            "Prometheus": self.prometheus,
        }


def load_config(options: Options, environ: Mapping[str, str]) -> Config:
    path = _config_path(options, environ)
    file = ConfigFile.read(path, environ) if path else ConfigFile("", "", environ)
    _acknowledge_what_changes_nothing(file)
    given_name = options.name or file.variable("RABBITMQ_NODENAME", str) or "rabbit"
    try:
        name = full_name(given_name)
    except ValueError as error:
        raise NodeError(str(error)) from error
    data_dir = options.data_dir or file.variable("RABBITMQ_MNESIA_DIR", Path)
    listeners = ports.amqp_listeners(file, options.port)
    # A node named for localhost cannot have peers elsewhere.
    local = "127.0.0.1" if host_of(name) in ("localhost", "127.0.0.1") else None
    node_type = file.take("cluster_formation.node_type", values.one_of("disc", "disk", "ram"), None)
    timeouts = values.integer(ELECTION_TIMEOUT_MS, ELECTION_TIMEOUT_MAX_MS)
    return Config(
        name=name,
        host_implied="@" not in given_name,
        data_dir=data_dir,
        data_base=data_base(environ),
        config_file=path,
        listeners=listeners,
        backlog=file.take("tcp_listen_options.backlog", values.integer(1, 2**31 - 1), 4096),
        management=ports.management_listeners(file, listeners),
        prometheus=ports.prometheus_listeners(file, listeners),
        dist_interface=file.take("distribution.listener.interface", values.ip_address, local),
        dist_port=ports.cluster_port(file, listeners),
        cluster_name=file.take("cluster_name", values.text, None),
        formation=formation_settings(file),
        ram=node_type == "ram",
        holds_level=not file.take("feature_flags.auto_enable", values.boolean, True),
        election_timeout_ms=file.take("etcd.election_timeout", timeouts, ELECTION_TIMEOUT_MS),
        seed=_default_user(file),
        definitions=_definitions(file),
        clients=client_settings(file),
        queue_locator=_queue_locator(file),
        queue_type=file.take("default_queue_type", values.one_of("classic", "quorum"), "classic"),
        limits=_limits(file),
        logs=log_targets(file, name, data_dir or data_base(environ)),
        warnings=tuple(file.warnings()),
    )


def data_base(environ: Mapping[str, str]) -> Path:
    """The folder that holds a data folder for each node."""
    shared = environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(environ.get("RABBITMQ_MNESIA_BASE") or Path(shared, "warrenmq"))


def _config_path(options: Options, environ: Mapping[str, str]) -> Path | None:
    if options.config_file:
        return options.config_file
    if path := environ.get("RABBITMQ_CONFIG_FILE"):
        # RabbitMQ lets this variable leave out the extension.
        lacks_extension = not os.path.isfile(path) and os.path.isfile(f"{path}.conf")
        return Path(f"{path}.conf" if lacks_extension else path)
    return _SYSTEM_CONFIG if os.path.isfile(_SYSTEM_CONFIG) else None


def _acknowledge_what_changes_nothing(file: ConfigFile) -> None:
    for reason, keys in _NO_EFFECT.items():
        for key in keys.split():
            file.dismiss(key, reason)
    # These ask for what WarrenMQ does anyway, so they deserve no warning.
    file.agree("tcp_listen_options.nodelay", "true")
    file.agree("tcp_listen_options.keepalive", "true")
    file.agree("auth_backends.1", "internal", "rabbit_auth_backend_internal")
    strategies = values.one_of("ignore", "autoheal", "pause_minority", "pause_if_all_down")
    file.take("cluster_partition_handling", strategies, None)


def _default_user(file: ConfigFile) -> DefaultUser:
    def setting(key: str, default: str) -> str:
        in_file = file.take(key, values.text, default)
        return file.variable(f"RABBITMQ_{key.upper()}", values.text) or in_file

    def permission(kind: str) -> str:
        return file.take(f"default_permissions.{kind}", values.pattern, ".*")

    tags = file.take_all("default_user_tags", values.boolean) or {"administrator": True}
    return DefaultUser(
        setting("default_user", "guest"),
        setting("default_pass", "guest"),
        setting("default_vhost", "/"),
        tuple(tag for tag, wanted in tags.items() if wanted),
        (permission("configure"), permission("write"), permission("read")),
    )


def _definitions(file: ConfigFile) -> Path | None:
    file.take("definitions.import_backend", values.one_of("local_filesystem", "local"), None)
    path = None
    for key in ("management.load_definitions", "definitions.local.path", "load_definitions"):
        path = file.take(key, values.existing_path, path)
    return path


def _queue_locator(file: ConfigFile) -> str:
    read = values.one_of(*_LOCATORS)
    older = file.take("queue_master_locator", read, "client-local")
    return _LOCATORS[file.take("queue_leader_locator", read, older)]


def _limits(file: ConfigFile) -> Limits:
    memory = file.take("vm_memory_high_watermark.relative", values.number(1), 0.4)
    disk_free = file.take("disk_free_limit.relative", values.number(100), 50_000_000)
    return Limits(
        memory=file.take("vm_memory_high_watermark.absolute", values.size, memory),
        disk_free=file.take("disk_free_limit.absolute", values.size, disk_free),
        memory_total=file.take("total_memory_available_override_value", values.size, None),
    )
