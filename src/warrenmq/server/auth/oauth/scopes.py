"""A token's scopes: where they are found among its claims, and what they allow."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final
from urllib.parse import unquote_plus

from warrenmq.server.auth.backend import Question
from warrenmq.server.config.logins.oauth import ResourceServer

Claims = Mapping[str, Any]

_RIGHTS: Final = ("configure", "write", "read")
_TAGS: Final = ("administrator", "monitoring", "policymaker", "management")
_VARIABLE: Final = re.compile(r"\{([^{}]*)\}")
# Where Keycloak puts the scopes of a "requesting party token".
_KEYCLOAK_PATH: Final = "authorization.permissions.scopes"


def words_in(value: object) -> list[str]:
    """A claim that is a list of strings, or one string with spaces."""
    items = value.split(" ") if isinstance(value, str) else value
    return [i for i in items if i and isinstance(i, str)] if isinstance(items, list) else []


def scopes_in(claims: Claims, server: ResourceServer) -> list[str]:
    """Those that are meant for `server`, without its prefix."""
    scopes = words_in(claims.get("scope"))
    for path in (_KEYCLOAK_PATH, *server.scope_claims):
        for value in [claims[path]] if path in claims else _values_at(claims, path.split(".")):
            if isinstance(value, dict):
                scopes += [f"{server.id}.{scope}" for scope in words_in(value.get(server.id))]
            else:
                scopes += words_in(value)
    scopes += [scope for alias in scopes for scope in server.aliases.get(alias, ())]
    ours = [s.removeprefix(server.prefix) for s in scopes if s.startswith(server.prefix)]
    return list(dict.fromkeys([*ours, *_rich_scopes(claims, server)]))


def tags_in(scopes: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(s.removeprefix("tag:") for s in scopes if s.startswith("tag:")))


class Grants:
    """The scopes of the form `right:vhost/name` and `right:vhost/name/routing key`."""

    def __init__(self, scopes: Sequence[str], claims: Claims) -> None:
        self._claims = claims
        self._grants: list[tuple[str, list[str]]] = []
        for scope in scopes:
            right, _, path = scope.partition(":")
            if right in _RIGHTS and path.count("/") in (1, 2):
                self._grants.append((right, path.split("/")))

    def allow(self, question: Question) -> bool:
        subjects = [question.vhost]
        if question.kind != "vhost":
            subjects.append(question.name)
        if question.kind == "topic":
            subjects.append(question.routing_key)
        values = {**self._claims, "vhost": question.vhost}
        return any(
            (question.kind == "vhost" or right == question.right)
            # As in RabbitMQ, a scope without a routing key allows no topic.
            and len(patterns) >= len(subjects)
            and all(_matches(p, s, values) for p, s in zip(patterns, subjects, strict=False))
            for right, patterns in self._grants
        )


def _matches(pattern: str, subject: str, values: Claims) -> bool:
    """`*` is any text. A variable's value is plain text, even if it has a `*`."""
    parts = []
    for part in pattern.split("*"):
        pieces: list[Any] = _VARIABLE.split(part)
        pieces[::2] = map(unquote_plus, pieces[::2])
        pieces[1::2] = [values.get(name) for name in pieces[1::2]]
        # With an empty value, `{team}*` would allow everything.
        if not all(value and isinstance(value, str) for value in pieces[1::2]):
            return False
        parts.append("".join(pieces))
    if len(parts) == 1:
        return subject == parts[0]
    first, *middle, last = parts
    at = len(first)
    for part in middle:
        at = subject.find(part, at)
        if at < 0:
            return False
        at += len(part)
    return subject.startswith(first) and subject[at:].endswith(last)


def _values_at(value: object, path: Sequence[str]) -> Iterator[object]:
    if not path:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _values_at(item, path)
    elif isinstance(value, dict) and path[0] in value:
        yield from _values_at(value[path[0]], path[1:])


def _rich_scopes(claims: Claims, server: ResourceServer) -> Iterator[str]:
    """The `authorization_details` of RFC 9396, as scopes."""
    details = claims.get("authorization_details")
    for detail in details if server.type and isinstance(details, list) else ():
        if not isinstance(detail, dict) or detail.get("type") != server.type:
            continue
        actions = set(words_in(detail.get("actions")))
        locations = detail.get("locations")
        for location in words_in([locations] if isinstance(locations, str) else locations):
            at = dict(part.split(":", 1) for part in location.split("/") if ":" in part)
            name = at.get("queue", at.get("exchange", "*"))
            if _matches(at.get("cluster", ""), server.id, {}) and at.get("exchange", name) == name:
                path = f"{at.get('vhost', '*')}/{name}/{at.get('routing-key', '*')}"
                yield from (f"{right}:{path}" for right in _RIGHTS if right in actions)
                yield from (f"tag:{tag}" for tag in _TAGS if tag in actions)
