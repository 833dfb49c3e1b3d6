"""RabbitMQ's enabled-plugins file. WarrenMQ loads no code: some plugins' features are built in."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final, NamedTuple

from warrenmq.server.config.erlang import is_blank, parse_term
from warrenmq.server.config.locations import read_text
from warrenmq.server.errors import NodeError

MANAGEMENT: Final = "rabbitmq_management"
# Off until they are enabled.
SWITCHED: Final = frozenset(
    {
        "rabbitmq_stream",
        "rabbitmq_stream_management",
        "rabbitmq_event_exchange",
        "rabbitmq_mqtt",
        "rabbitmq_web_mqtt",
        "rabbitmq_stomp",
        "rabbitmq_web_stomp",
        "rabbitmq_prometheus",
    }
)
# The others are always there, and do nothing until a setting or a client asks for them.
BUILT_IN: Final = SWITCHED | {
    MANAGEMENT,
    "rabbitmq_amqp1_0",
    "rabbitmq_auth_backend_cache",
    "rabbitmq_auth_backend_http",
    "rabbitmq_auth_backend_ldap",
    "rabbitmq_auth_backend_oauth2",
    "rabbitmq_auth_mechanism_ssl",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_exchange_federation",
    "rabbitmq_federation",
    "rabbitmq_federation_common",
    "rabbitmq_federation_management",
    "rabbitmq_federation_prometheus",
    "rabbitmq_management_agent",
    "rabbitmq_peer_discovery_common",
    "rabbitmq_peer_discovery_k8s",
    "rabbitmq_queue_federation",
    "rabbitmq_random_exchange",
    "rabbitmq_recent_history_exchange",
    "rabbitmq_shovel",
    "rabbitmq_shovel_management",
    "rabbitmq_shovel_prometheus",
    "rabbitmq_web_dispatch",
}


class Plugins(NamedTuple):
    file: Path
    # None if there is no file, and no variable in its place.
    listed: frozenset[str] | None
    # The variable or the file that `listed` comes from.
    origin: str

    @property
    def enabled(self) -> frozenset[str]:
        """Those whose features this node offers."""
        return (BUILT_IN - SWITCHED) | (SWITCHED & (self.listed or frozenset()))

    def warnings(self) -> list[str]:
        if self.listed is None:
            return []
        notes = [f"WarrenMQ lacks the plugin {name}" for name in sorted(self.listed - BUILT_IN)]
        if MANAGEMENT not in self.listed:
            notes.append(f"{MANAGEMENT} is not listed, but is always on; see management.tcp.ip")
        return [f"{self.origin}: {note}" for note in notes]


def read_plugins(path: Path, environ: Mapping[str, str]) -> Plugins:
    variable = "RABBITMQ_ENABLED_PLUGINS"
    if names := re.findall(r"[^\s,;]+", environ.get(variable, "")):
        return Plugins(path, BUILT_IN if names == ["ALL"] else frozenset(names), variable)
    if not os.path.exists(path):
        return Plugins(path, None, str(path))
    text = read_text(path)
    try:
        term = [] if is_blank(text) else parse_term(text)
        if not isinstance(term, list) or not all(isinstance(name, str) for name in term):
            raise ValueError(f"expected a list such as [{MANAGEMENT}].")
    except ValueError as error:
        raise NodeError(f"{path}: {error}") from error
    return Plugins(path, frozenset(map(str, term)), str(path))


def change_plugins(plugins: Plugins, enable: Iterable[str], disable: Iterable[str]) -> Plugins:
    """Rewrite the file. A node reads it when its process starts."""
    if missing := sorted(set(enable) - BUILT_IN):
        raise NodeError(f"plugins_not_found: WarrenMQ lacks {', '.join(missing)}")
    before = frozenset({MANAGEMENT}) if plugins.listed is None else plugins.listed
    after = before.difference(disable).union(enable)
    if after == before:
        return plugins
    if plugins.origin != str(plugins.file):
        raise NodeError(f"{plugins.origin} is set, so the file {plugins.file} does not count")
    atoms = (name if re.fullmatch(r"[a-z]\w*", name) else f"'{name}'" for name in sorted(after))
    try:
        plugins.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # In place, since a container may have mounted this one file.
        plugins.file.write_text(f"[{','.join(atoms)}].\n", encoding="utf-8")
    except OSError as error:
        raise NodeError(f"cannot write {plugins.file}: {error.strerror}") from error
    return plugins._replace(listed=after)
