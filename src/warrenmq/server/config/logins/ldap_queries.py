"""RabbitMQ's LDAP queries, read from Erlang terms. A mistake in one stops the start."""

import re
from dataclasses import dataclass
from typing import Final

from warrenmq.core.catalog.patterns import Pattern
from warrenmq.server.config.logins.terms import table, text

VARIABLE: Final = re.compile(r"\$\{([\w.]+)\}")

_ATTRIBUTE: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9.;-]*")
_ONE_LEVEL: Final = ("singlelevel", "single_level", "onelevel", "one_level")


@dataclass(frozen=True)
class Attribute:
    dn: str
    name: str


Text = str | Attribute


@dataclass(frozen=True)
class For:
    # A variable's name, a value, and the query that decides if it has that value.
    cases: tuple[tuple[str, str, "Query"], ...]


@dataclass(frozen=True)
class Not:
    inner: "Query"


@dataclass(frozen=True)
class Junction:
    # The result of any one part that decides the whole: True for `or`, and False for `and`.
    settled_by: bool
    parts: tuple["Query", ...]


@dataclass(frozen=True)
class Exists:
    dn: str


@dataclass(frozen=True)
class InGroup:
    dn: str
    attribute: str


@dataclass(frozen=True)
class InNestedGroup:
    dn: str
    attribute: str
    is_deep: bool


@dataclass(frozen=True)
class Equals:
    left: Text
    right: Text


@dataclass(frozen=True)
class Matches:
    subject: Text
    pattern: Text


Query = bool | For | Not | Junction | Exists | InGroup | InNestedGroup | Equals | Matches


def attribute_name(term: object) -> str:
    if not _ATTRIBUTE.fullmatch(name := text(term)):
        raise ValueError(f"{name!r} is not the name of an attribute")
    return name


class QueryReader:
    def __init__(self, has_group_base: bool) -> None:
        self._has_group_base = has_group_base

    def tags(self, term: object) -> dict[str, Query]:
        return {tag: self.query(each) for tag, each in table(term).items()}

    def query(self, term: object) -> Query:
        match term:
            case ("constant", "true" | "false" as value):
                return bool(value == "true")
            case ("for", list(cases)) if all(isinstance(c, tuple) and len(c) == 3 for c in cases):
                return For(tuple((text(n), text(v), self.query(then)) for n, v, then in cases))
            case ("not", inner):
                return Not(self.query(inner))
            case ("and" | "or" as word, list(parts)):
                return Junction(word == "or", tuple(map(self.query, parts)))
            case ("exists", dn):
                return Exists(text(dn))
            case ("in_group" | "in_group_nested" as word, dn):
                return self.query((word, dn, "member"))
            case ("in_group", dn, attribute):
                return InGroup(text(dn), attribute_name(attribute))
            case ("in_group_nested", dn, attribute):
                return self.query(("in_group_nested", dn, attribute, "subtree"))
            case ("in_group_nested", dn, attribute, scope) if scope in ("subtree", *_ONE_LEVEL):
                if not self._has_group_base:
                    raise ValueError("in_group_nested needs auth_ldap.group_lookup_base")
                return InNestedGroup(text(dn), attribute_name(attribute), scope == "subtree")
            case ("equals", left, right):
                return Equals(_text(left), _text(right))
            case ("match", subject, pattern):
                return Matches(_text(subject), _pattern(pattern))
        raise ValueError(f"{term!r:.200} is not an LDAP query")


def _text(term: object) -> Text:
    match term:
        case ("string", value):
            return text(value)
        case ("attribute", dn, name):
            return Attribute(text(dn), attribute_name(name))
    return text(term)


def _pattern(term: object) -> Text:
    source = _text(term)
    if isinstance(source, str) and (problem := Pattern(VARIABLE.sub("x", source), False).problem):
        raise ValueError(f"{source!r} is not a regular expression: {problem}")
    return source
