"""A node's variables: its process's, then the Bitnami chart's, then rabbitmq-env.conf's.

RabbitMQ runs that file with a shell. Here only its assignments are read, and nothing is run.
"""

import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from warrenmq.server.config.locations import Locations, read_text

_PREFIX: Final = "RABBITMQ_"
ERLANG_ARGUMENTS: Final = ("SERVER_ERL_ARGS", "SERVER_ADDITIONAL_ERL_ARGS", "SERVER_START_ARGS")
# All without the prefix, which rabbitmq-env.conf may leave out.
_HONOURED: Final = {
    *ERLANG_ARGUMENTS,
    *"""ADVANCED_CONFIG_FILE CONFIG_FILE CONFIG_FILES DEFAULT_PASS DEFAULT_USER DEFAULT_VHOST
    DIST_PORT ENABLED_PLUGINS ENABLED_PLUGINS_FILE ERLANG_COOKIE KEEP_PID_FILE_ON_EXIT LOGS LOG_BASE
    MNESIA_BASE MNESIA_DIR NODENAME NODE_IP_ADDRESS NODE_PORT PID_FILE USE_LONGNAME""".split(),  # noqa: SIM905
}
_NAMED: Final = {
    "CLUSTER_REBALANCE": "run `warrenctl rebalance all`",
    "COMMUNITY_PLUGINS": "WarrenMQ loads no Erlang plugins",
    "FEATURE_FLAGS": "WarrenMQ has feature flags of its own",
    "FORCE_BOOT": "nodes start in any order; see `warrenctl force_boot`",
    "LDAP_ENABLE": "only auth_backends and auth_ldap.* count",
    "LOAD_DEFINITIONS": "only load_definitions counts",
    "LOG": "set log.default.level",
    "MANAGEMENT_SSL_CERTFILE": "set management.ssl.*",
    "MOTD_FILE": "there is no message of the day",
    "PRODUCT_NAME": "the product's name is fixed",
    "PRODUCT_VERSION": "the product's version is fixed",
    "QUORUM_DIR": "all queues are in the data folder",
    "SSL_CERTFILE": "set listeners.ssl and ssl_options.*",
    "STREAM_DIR": "all queues are in the data folder",
    "ULIMIT_NOFILES": "a node raises its limit of open files as far as it may",
    "VM_MEMORY_HIGH_WATERMARK": "set vm_memory_high_watermark.*",
}
# Were they ignored, guest would be the administrator.
_REFUSED: Final = {
    "DEFAULT_PASS_FILE": "set default_pass in a file of conf.d",
    "DEFAULT_USER_FILE": "set default_user in a file of conf.d",
}
_KNOWN: Final = {*_HONOURED, *_NAMED, *_REFUSED}
# The Bitnami image's start script translates these. Applications use some of the same names, so
# they count only beside one that nothing but the chart sets.
_BITNAMI_SIGN: Final = "RABBITMQ_SECURE_PASSWORD"
_BITNAMI: Final = {
    "ERL_COOKIE": "ERLANG_COOKIE",
    "NODE_NAME": "NODENAME",
    "PASSWORD": "DEFAULT_PASS",
    "PLUGINS": "ENABLED_PLUGINS",
    "USERNAME": "DEFAULT_USER",
    "VHOST": "DEFAULT_VHOST",
}

_PIECE: Final = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|<>()]+"""
_STATEMENT: Final = re.compile(
    rf"(?:export[ \t]+)?(?P<name>\w+)=(?P<value>(?:{_PIECE})*+)[ \t]*(?:;|(?:#[^\n]*)?(?:\n|\Z))"
    r"|(?P<blank>\s+|#[^\n]*|export(?:[ \t]+\w+)+[ \t]*(?:\n|\Z))"
    r"|(?P<command>[^\n]+)",
    re.DOTALL | re.ASCII,
)
_EXPANSION: Final = re.compile(r"\\(.)|\$(\w+)|\$\{(\w+)(?::-([^}$`]*))?\}|[$`]", re.DOTALL)
# After these, it takes a shell to tell which assignments count.
_CONTROL: Final = re.compile(r"(?:if|case|for|while|until|source|eval|unset|function|\.)\s|.*\{$")


@dataclass
class Environment:
    variables: dict[str, str]
    file: Path | None
    warnings: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)


def read_environment(config_option: Path | None, process: Mapping[str, str]) -> Environment:
    path = Locations(config_option, process).find("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf")
    environment = Environment(dict(process), path if path and os.path.isfile(path) else None)
    variables = environment.variables
    if _BITNAMI_SIGN in process:
        for theirs, ours in _BITNAMI.items():
            # The chart may mount a secret, and name its file.
            file = process.get(f"{_PREFIX}{theirs}_FILE")
            value = read_text(Path(file)).strip() if file else process.get(_PREFIX + theirs, "")
            _set_default(variables, _PREFIX + ours, value)
    if environment.file:
        for name, value in _assignments(environment).items():
            _set_default(variables, _PREFIX + name if name in _KNOWN else name, value)
    for table, verdict, notes in (
        (_NAMED, "is not used", environment.warnings),
        (_REFUSED, "is not supported", environment.refusals),
    ):
        for name, advice in table.items():
            if variables.get(_PREFIX + name, "") not in ("", "no", "false"):
                notes.append(f"{_PREFIX}{name} {verdict}: {advice}")
    return environment


def _set_default(variables: dict[str, str], name: str, value: str) -> None:
    if value and not variables.get(name):
        variables[name] = value


def _assignments(environment: Environment) -> dict[str, str]:
    assert environment.file is not None
    text = read_text(environment.file)
    # Shells set HOSTNAME without exporting it.
    known = {"HOSTNAME": socket.gethostname(), **environment.variables}
    assigned: dict[str, str] = {}
    # Variables whose value only a shell could tell.
    unknown: set[str] = set()
    for statement in _STATEMENT.finditer(text):
        if statement["blank"]:
            continue
        if name := statement["name"]:
            try:
                known[name] = assigned[name] = _expanded(statement["value"], known, unknown)
                unknown.discard(name)
                continue
            except ValueError:
                pass
        line = text.count("\n", 0, statement.start()) + 1
        note = f"{environment.file}:{line}: this line needs a shell, and the file is never run"
        if _CONTROL.match(statement[0]):
            environment.refusals.append(f"{note}: write plain NAME=value lines")
            break
        names = re.findall(r"(\w+)=", statement[0])
        unknown.update(names)
        if settings := [each for each in names if each.removeprefix(_PREFIX) in _HONOURED]:
            environment.refusals.append(f"{note}: give {settings[0]} a plain value")
        else:
            environment.warnings.append(note)
    # The name with the prefix counts before the one without.
    return dict(sorted(assigned.items(), key=lambda item: not item[0].startswith(_PREFIX)))


def _expanded(value: str, known: Mapping[str, str], unknown: set[str]) -> str:
    def expand(text: str, is_quoted: bool) -> str:
        def replacement(found: re.Match[str]) -> str:
            escaped, name = found[1], found[2] or found[3]
            if escaped:
                return found[0] if is_quoted and escaped not in '$`"\\\n' else escaped.strip("\n")
            if not name or name in unknown:
                raise ValueError(found[0])
            return known.get(name) or found[4] or ""

        return _EXPANSION.sub(replacement, text)

    result = ""
    for piece in re.findall(_PIECE, value, re.DOTALL):
        inner = piece[1:-1] if piece[0] in "'\"" else piece
        result += inner if piece[0] == "'" else expand(inner, piece[0] == '"')
    if value.startswith("~"):
        result = os.path.expanduser(result)
    if not result.replace("\n", "").replace("\t", "").isprintable():
        raise ValueError("not text")
    return result
