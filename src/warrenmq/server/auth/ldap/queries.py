"""Evaluates the queries that decide an LDAP user's tags and rights."""

import re
from collections.abc import Callable, Mapping
from typing import Final

import ldap.dn

from warrenmq.core.catalog.patterns import STEPS_MAX, compile_pattern
from warrenmq.server.auth.backend import BackendError
from warrenmq.server.auth.ldap.directory import LdapConnection
from warrenmq.server.config.logins import ldap_queries as query

# Each costs a search.
_NESTED_GROUPS_MAX: Final = 1_000


class NeedsDirectoryError(Exception):
    """The query cannot be answered without a connection."""


def fill(pattern: str, values: Mapping[str, str], escape: Callable[[str], str] = str) -> str:
    """In one pass, so that a value which looks like a variable stays as it is."""
    return query.VARIABLE.sub(lambda m: escape(values[m[1]]) if m[1] in values else m[0], pattern)


def fill_dn(pattern: str, values: Mapping[str, str]) -> str:
    """A pattern without `=` is not a DN to put a value into: `${user_dn}`, `${username}@corp`."""
    if "=" not in pattern:
        return fill(pattern, values)
    escaped = {name: ldap.dn.escape_dn_chars(value) for name, value in values.items()}
    return fill(pattern, escaped | {name: values[name] for name in values.keys() & {"user_dn"}})


class Evaluation:
    """A result of None is "cannot tell". It allows nothing, not even below a `not`."""

    def __init__(
        self, values: Mapping[str, str], group_base: str, connection: LdapConnection | None
    ) -> None:
        self._values = values
        self._group_base = group_base
        self._connection = connection

    def test(self, tested: query.Query) -> bool | None:
        values = self._values
        match tested:
            case bool():
                return tested
            case query.For(cases):
                for name, value, then in cases:
                    if name not in values or values[name] == value:
                        return self.test(then) if name in values else None
                return None
            case query.Not(inner):
                result = self.test(inner)
                return None if result is None else not result
            case query.Junction(settled_by, parts):
                results = set()
                for part in parts:
                    results.add(self.test(part))
                    if settled_by in results:
                        return settled_by
                return None if None in results else not settled_by
            case query.Exists(dn):
                return bool(self._directory.has(fill_dn(dn, values)))
            case query.InGroup(dn, attribute):
                return self._directory.has(fill_dn(dn, values), attribute, values["user_dn"])
            case query.InNestedGroup():
                return self._is_in_nested_group(tested)
            case query.Equals(left, right):
                return not set(self._texts(left)).isdisjoint(self._texts(right))
            case query.Matches(subject, pattern):
                texts, patterns = self._texts(subject), self._texts(pattern, re.escape)
                found = {_search(p, text) for p in patterns for text in texts}
                return True if True in found else None if None in found else False

    @property
    def _directory(self) -> LdapConnection:
        if self._connection is None:
            raise NeedsDirectoryError
        return self._connection

    def _texts(self, source: query.Text, escape: Callable[[str], str] = str) -> list[str]:
        if isinstance(source, str):
            return [fill(source, self._values, escape)]
        return self._directory.values(fill_dn(source.dn, self._values), source.name)

    def _is_in_nested_group(self, tested: query.InNestedGroup) -> bool:
        directory, wanted = self._directory, _normal(fill_dn(tested.dn, self._values))
        members, seen = [self._values["user_dn"]], set()
        for member in members:
            for group in directory.find(self._group_base, tested.attribute, member, tested.is_deep):
                if _normal(group) == wanted:
                    return True
                if group not in seen:
                    seen.add(group)
                    members.append(group)
            if len(seen) > _NESTED_GROUPS_MAX:
                raise BackendError(f"the user is in more than {_NESTED_GROUPS_MAX} groups")
        return False


def _search(source: str, text: str) -> bool | None:
    pattern = compile_pattern(source)
    return None if pattern.problem else pattern.search(text, STEPS_MAX)


def _normal(dn: str) -> str:
    """One spelling for a DN, whatever its case, spaces and escapes."""
    return str(ldap.dn.dn2str(ldap.dn.str2dn(dn)) if ldap.dn.is_dn(dn) else dn).lower()
