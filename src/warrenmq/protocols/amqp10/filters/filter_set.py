"""A source's filters. As the specification has it, the answer leaves out those not in force."""

# Interpreted: they are read once for each link.

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from warrenmq.core.message.amqp10.values import Described, TypedValue, by_name, kind_of, plain
from warrenmq.core.message.tables import Field, to_field
from warrenmq.protocols.amqp10.filters.expressions import (
    BinaryOperation,
    Constant,
    Expression,
    FieldValue,
    IsLike,
    IsPresent,
    LogicalOperation,
)
from warrenmq.protocols.amqp10.filters.sql import SQL_MAX_CHARACTERS, parse_sql

STREAM_CAPABILITIES: Final = ["AMQP_FILTEX_PROP_V1_0", "AMQP_FILTEX_SQL_V1_0"]
# In one filter of properties or of application properties. As in RabbitMQ.
FILTER_FIELDS_MAX: Final = 16

_STREAM_PREFIX: Final = "rabbitmq:stream-"
_SQL: Final = ("amqp:sql-filter", 0x120)
_SECTIONS: Final[dict[object, str]] = {
    "amqp:properties-filter": "properties",
    0x173: "properties",
    "amqp:application-properties-filter": "application",
    0x174: "application",
}
_IDENTIFIER: Final = ("ulong", "uuid", "binary", "string")
_PROPERTY_KINDS: Final = {
    "message-id": _IDENTIFIER,
    "correlation-id": _IDENTIFIER,
    "user-id": ("binary",),
    "group-sequence": ("uint",),
    **dict.fromkeys(["to", "subject", "reply-to", "group-id", "reply-to-group-id"], ("string",)),
    **dict.fromkeys(["content-type", "content-encoding"], ("symbol",)),
    **dict.fromkeys(["absolute-expiry-time", "creation-time"], ("timestamp",)),
}


@dataclass
class FilterSet:
    in_force: dict[object, object] = field(default_factory=dict)
    # For the stream itself, as a consumer of AMQP 0-9-1 would give them.
    arguments: dict[str, Field] = field(default_factory=dict)
    # By "sql", "properties" or "application".
    conditions: dict[str, Expression] = field(default_factory=dict)
    # Why each of the others is left out.
    problems: list[str] = field(default_factory=list)

    def condition(self) -> Expression | None:
        return LogicalOperation(False, list(self.conditions.values())) if self.conditions else None


def read_filters(wanted: dict[object, object], wall_ms: Callable[[], int]) -> FilterSet:
    filters = FilterSet()
    # Of two that exclude each other, RabbitMQ takes the later.
    for key, given in reversed(wanted.items()):
        name, described = plain(key), given
        if not isinstance(given, Described) and str(name).startswith(_STREAM_PREFIX):
            # Some clients leave the descriptor out, and RabbitMQ lets them.
            described = Described(key, given)
        try:
            if not isinstance(described, Described):
                raise ValueError("it has no descriptor")
            _add(filters, name, plain(described.descriptor), described.value, wall_ms)
        except ValueError as error:
            filters.problems.append(f"filter '{name}' is ignored: {error}")
        else:
            filters.in_force = {key: described, **filters.in_force}
    return filters


def _add(
    filters: FilterSet, name: object, descriptor: object, value: object, wall_ms: Callable[[], int]
) -> None:
    conditions = filters.conditions
    if not isinstance(descriptor, str | int):
        raise ValueError("it is of an unknown kind")
    if isinstance(descriptor, str) and descriptor.startswith(_STREAM_PREFIX):
        argument, content = _stream_argument(descriptor.removeprefix(_STREAM_PREFIX), value)
        filters.arguments[argument] = to_field(content)
    elif descriptor in _SQL and name == "sql-filter" and isinstance(value, str):
        if conditions:
            raise ValueError("an SQL filter goes with no other expression")
        conditions["sql"] = parse_sql(value, wall_ms)
    elif descriptor in _SECTIONS:
        section = _SECTIONS[descriptor]
        if "sql" in conditions or section in conditions:
            raise ValueError("there is an SQL filter, or another of its kind")
        conditions[section] = _property_filter(section, value)
    else:
        raise ValueError("it is of an unknown kind")


def _stream_argument(kind: str, typed: object) -> tuple[str, object]:
    value = plain(typed)
    if kind == "offset-spec" and kind_of(typed) == "timestamp":
        return "x-stream-timestamp-ms", value
    is_offset = type(value) is int and 0 <= value < 2**63
    if kind == "offset-spec" and (is_offset or isinstance(value, str)):
        return "x-stream-offset", value
    if kind == "filter" and isinstance(typed, list):
        return "x-stream-filter", [item for item in typed if isinstance(item, str)]
    if kind == "filter" and isinstance(typed, str):
        return "x-stream-filter", typed
    if kind == "match-unfiltered" and isinstance(value, bool):
        return "x-stream-match-unfiltered", value
    raise ValueError(f"its value may not be of type {kind_of(typed)}")


def _property_filter(section: str, value: object) -> Expression:
    entries = by_name(value)
    if not isinstance(value, dict) or not 0 < len(entries) == len(value) <= FILTER_FIELDS_MAX:
        raise ValueError(f"it must name from 1 to {FILTER_FIELDS_MAX} fields")
    for name, wanted in entries.items():
        if section == "properties" and kind_of(wanted) not in _PROPERTY_KINDS.get(name, ()):
            raise ValueError(f"there is no property {name} of type {kind_of(wanted)}")
    return LogicalOperation(
        False, [_match(section, name, wanted) for name, wanted in entries.items()]
    )


def _match(section: str, name: str, wanted: object) -> Expression:
    subject = FieldValue(section, name)
    if wanted is None:
        return IsPresent(name)
    if isinstance(wanted, str) and wanted.startswith("&"):
        if len(wanted) > SQL_MAX_CHARACTERS:
            raise ValueError(f"a prefix or a suffix is longer than {SQL_MAX_CHARACTERS} characters")
        affix: list[str | None] = list(wanted[3:])
        if wanted.startswith("&p:"):
            return IsLike(subject, [affix, []])
        if wanted.startswith("&s:"):
            return IsLike(subject, [[], affix])
        if not wanted.startswith("&&"):
            raise ValueError(f"'{wanted[:3]}' is no modifier")
        wanted = wanted[1:]
    if not isinstance(wanted, TypedValue | str | bytes | int | float):
        raise ValueError(f"a value may not be of type {kind_of(wanted)}")
    return BinaryOperation("=", subject, Constant(wanted))
