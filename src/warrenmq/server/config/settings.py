"""A node's settings. An option beats an environment variable, which beats rabbitmq.conf."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Final, NamedTuple

from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.catalog.machines import CORE_MARK, is_first_core
from warrenmq.server.config import ports, values
from warrenmq.server.config.clients import client_settings
from warrenmq.server.config.cores import core_count
from warrenmq.server.config.events import EventSettings, event_settings
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.formation import FormationSettings, formation_settings
from warrenmq.server.config.http import HttpSettings, http_settings
from warrenmq.server.config.locations import data_base
from warrenmq.server.config.logins.chain import LoginSettings, login_settings
from warrenmq.server.config.logs import log_targets
from warrenmq.server.config.plugins import Plugins
from warrenmq.server.config.ports import ListenerSettings
from warrenmq.server.config.protocols import ProtocolListener, ProtocolSettings, protocol_settings
from warrenmq.server.config.sources import Sources, read_sources
from warrenmq.server.errors import NodeError
from warrenmq.server.links.names import full_name, host_of, short_hostname
from warrenmq.server.logs import LogTarget
from warrenmq.server.ports import listener_text
from warrenmq.server.resources import Limits
from warrenmq.server.stores.etcd.process import ELECTION_TIMEOUT_MAX_MS, ELECTION_TIMEOUT_MS
from warrenmq.server.tls import ServerTls

_LOCATORS: Final = {
    "client-local": "client-local",
    "balanced": "balanced",
    "min-masters": "balanced",
    "random": "random",
}


@dataclass(frozen=True)
class Options:
    """The settings given on the command line."""

    name: str | None = None
    port: int | None = None
    data_dir: Path | None = None
    config_file: Path | None = None
    cores: int | None = None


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
    # Where the data would be by the process's own variables, if rabbitmq-env.conf says otherwise.
    former_data_dir: Path | None
    # The main file, and all that were read.
    config_file: Path | None
    config_files: tuple[Path, ...]
    # The environment, with what rabbitmq-env.conf adds.
    variables: Mapping[str, str] = field(repr=False)
    plugins: Plugins
    pid_file: Path | None
    keeps_pid_file: bool
    listeners: tuple[ListenerSettings, ...]
    protocols: tuple[ProtocolSettings, ...]
    backlog: int
    management: tuple[ListenerSettings, ...]
    prometheus: tuple[ListenerSettings, ...]
    http: HttpSettings
    dist_interface: str | None
    # The first core's cluster port. The others' follow it.
    dist_port: int
    cores: int
    cluster_name: str | None
    formation: FormationSettings
    node_tags: Mapping[str, str]
    # Whether a new node joins as a RAM node.
    ram: bool
    # Whether the operator decides when the feature level rises.
    holds_level: bool
    # Whether a node that is cut off from the majority fails its health checks.
    checks_majority: bool
    election_timeout_ms: int
    seed: DefaultUser
    definitions: Path | None
    skips_unchanged_definitions: bool
    # Whether a file that describes several vhosts may be imported into one.
    merges_vhosts: bool
    # Whether a shovel that does not say leaves its queues to be declared by others.
    shovels_predeclared: bool
    # Whether a full queue refuses replayed dead letters, whatever its overflow mode.
    replays_only_if_room: bool
    clients: ClientSettings
    logins: LoginSettings = field(repr=False)
    queue_locator: str
    queue_type: str
    limits: Limits
    logs: tuple[LogTarget, ...]
    events: EventSettings
    warnings: tuple[str, ...]

    @property
    def client_listeners(self) -> list[tuple[str, ProtocolListener]]:
        """Each with the name of its protocol. The main one comes first."""
        amqp = [
            ProtocolListener("amqp/ssl" if each.tls else "amqp", each, self.clients.proxy_protocol)
            for each in self.listeners
        ]
        others = [(each.name, listener) for each in self.protocols for listener in each.listeners]
        return [("amqp", listener) for listener in amqp] + others

    @property
    def tls_contexts(self) -> list[ServerTls]:
        listeners = chain.from_iterable(self.listeners_by_purpose().values())
        return list(dict.fromkeys(tls for _, _, tls in listeners if tls))

    @property
    def certificate_expiries(self) -> dict[str, datetime]:
        return {str(tls.settings.certfile): tls.expires_at for tls in self.tls_contexts}

    def cluster_ports_text(self) -> str:
        last = f" to {self.dist_port + self.cores - 1}" if self.cores > 1 else ""
        return listener_text(self.dist_interface, self.dist_port) + last

    def listeners_by_purpose(self) -> dict[str, tuple[ListenerSettings, ...]]:
        return {
            "AMQP": self.listeners,
            **{
                each.name.upper(): tuple(listener.address for listener in each.listeners)
                for each in self.protocols
            },
            "management": self.management,
            "Prometheus": self.prometheus,
        }


def load_config(options: Options, environ: Mapping[str, str]) -> Config:
    sources = read_sources(options.config_file, options.data_dir, environ)
    file, variables = sources.file, sources.environment.variables
    given_name = options.name or file.variable("RABBITMQ_NODENAME", str) or "rabbit"
    try:
        is_long = "@" not in given_name and file.variable("RABBITMQ_USE_LONGNAME", _is_yes)
        name = full_name(f"{given_name}@{socket.getfqdn()}" if is_long else given_name)
    except ValueError as error:
        raise NodeError(str(error)) from error
    if not is_first_core(name):
        raise NodeError(f"{given_name!r} is not a node name: {CORE_MARK!r} is kept for its cores")
    cores_in_file = file.take("cores", core_count, 1)
    cores = options.cores or cores_in_file
    data_dir = options.data_dir or file.variable("RABBITMQ_MNESIA_DIR", Path)
    listeners = ports.amqp_listeners(file, options.port)
    # A node named for localhost cannot have peers elsewhere.
    local = "127.0.0.1" if host_of(name) in ("localhost", "127.0.0.1") else None
    node_type = file.take("cluster_formation.node_type", values.one_of("disc", "disk", "ram"), None)
    timeouts = values.integer(ELECTION_TIMEOUT_MS, ELECTION_TIMEOUT_MAX_MS)
    logins = login_settings(file)
    seed = _default_user(file)
    return Config(
        name=name,
        host_implied="@" not in given_name,
        data_dir=data_dir,
        data_base=data_base(variables),
        former_data_dir=_former_data_dir(options, environ, variables),
        config_file=sources.main_file,
        config_files=tuple(filter(None, (sources.environment.file, *file.paths))),
        variables=variables,
        plugins=sources.plugins,
        pid_file=file.variable("RABBITMQ_PID_FILE", Path),
        keeps_pid_file=bool(file.variable("RABBITMQ_KEEP_PID_FILE_ON_EXIT", _is_yes)),
        listeners=listeners,
        protocols=protocol_settings(file, listeners),
        backlog=file.take("tcp_listen_options.backlog", values.integer(1, 2**31 - 1), 4096),
        management=ports.management_listeners(file, listeners),
        prometheus=ports.prometheus_listeners(file, listeners),
        http=http_settings(file),
        dist_interface=file.take("distribution.listener.interface", values.ip_address, local),
        dist_port=ports.cluster_port(file, listeners, cores),
        cores=cores,
        cluster_name=file.take("cluster_name", values.text, None),
        formation=formation_settings(file),
        node_tags=file.take_all("node_tags", str.strip),
        ram=node_type == "ram",
        holds_level=not file.take("feature_flags.auto_enable", values.boolean, True),
        checks_majority=file.take("health_checks.require_majority", values.boolean, True),
        election_timeout_ms=file.take("etcd.election_timeout", timeouts, ELECTION_TIMEOUT_MS),
        seed=seed,
        definitions=_definitions(file),
        skips_unchanged_definitions=file.take(
            "definitions.skip_if_unchanged", values.boolean, False
        ),
        merges_vhosts=file.take("definitions.merge_vhosts", values.boolean, False),
        shovels_predeclared=file.take("shovel.topology.predeclared", values.boolean, False),
        replays_only_if_room=file.take("replay.refuse_when_full", values.boolean, True),
        clients=client_settings(file, takes_tokens=logins.oauth is not None),
        logins=logins,
        queue_locator=_queue_locator(file),
        queue_type=file.take("default_queue_type", values.one_of("classic", "quorum"), "classic"),
        limits=_limits(file),
        logs=log_targets(file, name, data_dir or data_base(variables)),
        events=event_settings(file, seed.vhost),
        # Last, since it reports whatever has not been taken.
        warnings=_warnings(sources),
    )


def _warnings(sources: Sources) -> tuple[str, ...]:
    """Raises if a setting is refused."""
    file = sources.file
    mode = file.take("unsupported_settings", values.one_of("refuse", "warn"), "refuse")
    refusals = sources.environment.refusals + file.refusals()
    if refusals and mode == "refuse":
        more = f", and {len(refusals) - 1} more" if refusals[1:] else ""
        raise NodeError(f"{refusals[0]} (`unsupported_settings = warn` starts without it{more})")
    return (*refusals, *sources.warnings, *file.warnings())


def _is_yes(value: str) -> bool:
    return value.lower() in ("1", "yes", "true")


def _former_data_dir(
    options: Options, process: Mapping[str, str], variables: Mapping[str, str]
) -> Path | None:
    def folder(environ: Mapping[str, str]) -> Path:
        name = options.name or environ.get("RABBITMQ_NODENAME", "").strip() or "rabbit"
        name += "" if "@" in name else f"@{short_hostname()}"
        given = options.data_dir or environ.get("RABBITMQ_MNESIA_DIR")
        return Path(given or data_base(environ) / name)

    return folder(process) if folder(process) != folder(variables) else None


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
