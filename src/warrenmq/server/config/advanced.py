"""Translates advanced.config and Erlang's arguments into the keys of rabbitmq.conf."""

import re
import shlex
from collections.abc import Iterator
from enum import Enum
from typing import Final

from warrenmq.server.config.encrypted import PREFIX
from warrenmq.server.config.erlang import Atom, Term, is_blank, parse_term, properties


class Special(Enum):
    """What a translated key may have in place of a value."""

    # A list, or `undefined`, replaces whatever earlier files gave at and below its key.
    CLEAR = "clear"
    # The term has a form that rabbitmq.conf cannot express.
    OPAQUE = "opaque"


Translation = Iterator[tuple[str, str | Special]]
# An application, one of its parameters, and the value.
Parameter = tuple[str, str, Term]

_PREFIXES: Final = {
    "rabbit": "",
    "rabbitmq_auth_backend_cache": "auth_cache.",
    "rabbitmq_auth_backend_http": "auth_http.",
    "rabbitmq_auth_backend_ldap": "auth_ldap.",
    "rabbitmq_auth_backend_oauth2": "auth_oauth2.",
    "rabbitmq_web_dispatch": "http_dispatch.",
}
_RENAMED: Final = {
    "auth_http.ssl_hostname_verification": "auth_http.ssl_options.hostname_verification",
    "auth_ldap.pool_size": "auth_ldap.connection_pool_size",
    "auth_ldap.ssl_hostname_verification": "auth_ldap.ssl_options.hostname_verification",
    "auth_oauth2.extra_scopes_source": "auth_oauth2.additional_scopes_key",
    "classic_queues_enabled": "queue_types.classic.enabled",
    "cluster_formation.k8s.ssl_options": "cluster_formation.k8s.tls",
    "cluster_formation.peer_discovery_dns": "cluster_formation.dns",
    "cluster_formation.peer_discovery_k8s": "cluster_formation.k8s",
    "definitions.local_path": "definitions.local.path",
    "kernel.inet_dist_listen_max": "distribution.listener.port_range.max",
    "kernel.inet_dist_listen_min": "distribution.listener.port_range.min",
    "kernel.inet_dist_use_interface": "distribution.listener.interface",
    "kernel.net_ticktime": "net_ticktime",
    "local_random_exchange_enabled": "exchange_types.local_random.enabled",
    "log.categories.default": "log.default",
    "log.console.enabled": "log.console",
    "log.file.file": "log.file",
    "log_root": "log.dir",
    "management.content_security_policy": "management.csp.policy",
    "management.ssl.ssl_opts": "management.ssl",
    "management.ssl_config": "management.ssl",
    "management.strict_transport_security": "management.hsts.policy",
    "management.tcp_config": "management.tcp",
    "prometheus.ssl.ssl_opts": "prometheus.ssl",
    "prometheus.ssl_config": "prometheus.ssl",
    "prometheus.tcp_config": "prometheus.tcp",
    "quorum_cluster_size": "quorum_queue.initial_cluster_size",
    "quorum_queues_enabled": "queue_types.quorum.enabled",
    "quorum_relaxed_checks_on_redeclaration": (
        "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration"
    ),
    "ssl_listeners": "listeners.ssl",
    "tcp_listeners": "listeners.tcp",
}
# Those with a plus sign only tune Erlang's virtual machine.
_FLAG: Final = re.compile(r"[-+][A-Za-z]\w*")


def parameters_in_file(text: str) -> list[Parameter]:
    """Reads `[{application, [{parameter, Value}]}].`, or raises `ValueError`."""
    sections = [] if is_blank(text) else parse_term(text)
    parameters = []
    for section in sections if isinstance(sections, list) else [sections]:
        for application, given in (properties([section]) or {"": ""}).items():
            named = properties(given)
            if named is None:
                raise ValueError("expected [{application, [{parameter, Value}]}].")
            parameters += [(application, name, term) for name, term in named.items()]
    return parameters


def parameters_in_arguments(text: str) -> tuple[list[Parameter], list[str]]:
    """Reads `-application parameter Value ...`. Also returns the flags of other forms."""
    lexer = shlex.shlex(text, posix=False)
    lexer.whitespace_split, lexer.commenters = True, ""
    groups: list[list[str]] = [["+"]]
    for word in lexer:
        if _FLAG.fullmatch(word):
            groups.append([])
        groups[-1].append(word)
    parameters: list[Parameter] = []
    others = []
    for flag, *words in groups:
        if flag.startswith(("-rabbit", "-kernel")) and words and len(words) % 2 == 0:
            for name, value in zip(words[::2], words[1::2], strict=True):
                parameters.append((flag[1:], name, _argument_term(name, value)))
        elif flag.startswith("-rabbit"):
            raise ValueError(f"expected pairs of a name and a value, without spaces, after {flag}")
        elif flag.startswith("-"):
            others.append(flag)
    return parameters, others


def _argument_term(name: str, value: str) -> Term:
    try:
        return parse_term(value)
    except ValueError:
        raise ValueError(f"the value of {name} is not an Erlang term") from None


def translate(application: str, name: str, term: Term) -> Translation:
    prefix = _PREFIXES.get(application, f"{application.removeprefix('rabbitmq_')}.")
    return _keys_of(prefix + name, term)


def _keys_of(key: str, term: Term) -> Translation:
    key = _RENAMED.get(key, key).replace("cluster_formation.k8s.k8s_", "cluster_formation.k8s.")
    match key, term:
        case (_, Atom("undefined")) | ("consumer_timeout", Atom("infinity" | "false")):
            yield key, Special.CLEAR
        case "load_definitions" | "management.load_definitions", Atom("none"):
            yield key, Special.CLEAR
        case "listeners.tcp" | "listeners.ssl", list(endpoints):
            yield from ((key, Special.CLEAR), (key, "none"))
            yield from ((f"{key}.{n}", _endpoint(each)) for n, each in enumerate(endpoints, 1))
        case "loopback_users" | "default_user_tags", list(names):
            yield key, Special.CLEAR
            yield (key, "none") if key == "loopback_users" else (f"{key}.administrator", "false")
            for text in map(_text, names):
                yield (f"{key}.{_escaped(text)}", "true") if isinstance(text, str) else (key, text)
        case "default_permissions", [configure, write, read]:
            yield from _named(key, configure=configure, write=write, read=read)
        case "vm_memory_high_watermark", (Atom("absolute" | "relative") as kind, amount):
            yield from ((key, Special.CLEAR), (f"{key}.{kind}", _text(amount)))
        case "tcp_listen_options", list(options):
            # Bare atoms such as `binary` may stand among the pairs.
            pairs = properties([each for each in options if isinstance(each, tuple)])
            yield from _named(key, **pairs or {})
        case "vm_memory_high_watermark", fraction:
            yield from ((key, Special.CLEAR), (f"{key}.relative", _text(fraction)))
        case "disk_free_limit", (Atom("mem_relative"), factor):
            yield from ((key, Special.CLEAR), (f"{key}.relative", _text(factor)))
        case "disk_free_limit", size:
            yield from ((key, Special.CLEAR), (f"{key}.absolute", _text(size)))
        case "cluster_nodes", (list(nodes), kind):
            yield from _keys_of("cluster_formation.classic_config.nodes", nodes)
            yield "cluster_formation.node_type", _text(kind)
        case "auth_backends", list(backends):
            yield key, Special.CLEAR
            for number, backend in enumerate(backends, 1):
                yield from _backend(f"{key}.{number}", backend)
        case "auth_cache.cached_backend", backend:
            yield key, Special.CLEAR
            yield from _backend(key, backend)
        case "auth_ldap.dn_lookup_bind" | "auth_ldap.other_bind", (user_dn, password):
            yield from _named(key, user_dn=user_dn, password=password)
        case _, (Atom("ssl_crl_hash_dir"), (_, [(Atom("dir"), folder)])):
            source = key.replace("crl_cache", "crl_sources.1")
            yield from ((source, "dir"), (f"{source}.path", _text(folder)))
        case _, list(items) if (named := properties(items)) is not None:
            yield from _named(key, **named)
        case _, list(items):
            yield key, Special.CLEAR
            for number, item in enumerate(items, 1):
                yield from _keys_of(f"{key}.{number}", item)
        case _:
            yield key, _text(term)


def _named(key: str, /, **terms: Term) -> Translation:
    for name, term in terms.items():
        yield from _keys_of(f"{key}.{name}", term)


def _backend(key: str, term: Term) -> Translation:
    if isinstance(term, tuple) and len(term) == 2:
        return _named(key, authn=term[0], authz=term[1])
    return iter([(key, _text(term))])


def _endpoint(term: Term) -> str | Special:
    match term:
        case (host, int(port), *_) if isinstance(address := _text(host), str):
            return str(port) if address == "auto" else f"{address}:{port}"
    return _text(term)


def _text(term: Term) -> str | Special:
    match term:
        case bytes():
            return term.decode("utf-8", "surrogateescape")
        case str() | int() | float():
            return str(term)
        case (Atom("encrypted"), bytes(secret)):
            return PREFIX + secret.decode("ascii", "replace")
        case tuple() if len(term) == 4 and all(isinstance(part, int) for part in term):
            return ".".join(map(str, term))
        case tuple() if len(term) == 8 and all(isinstance(part, int) for part in term):
            return ":".join(format(part, "x") for part in term)
    return Special.OPAQUE


def _escaped(name: str) -> str:
    return name.replace(".", "\\.")
