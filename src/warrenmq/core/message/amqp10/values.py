"""The values of AMQP 1.0 that have no Python type of their own.

An `int` is a long, a `float` a double, a `str` a string and `bytes` a binary.
"""

# Interpreted: msgspec's structs cannot be native classes.

from msgspec import Struct


class TypedValue(Struct, frozen=True):
    """A simple value, with its type as the specification names it."""

    kind: str
    # A `str` for a symbol, and the encoded `bytes` for a uuid, a char or a decimal.
    value: object


class Described(Struct, frozen=True):
    descriptor: object
    value: object


class TypedArray(Struct, frozen=True):
    """Values of one type, which are as they would be outside an array."""

    kind: str
    items: list[object]


def symbol(name: str) -> TypedValue:
    return TypedValue("symbol", name)


def symbols(names: list[str]) -> TypedArray:
    return TypedArray("symbol", [symbol(name) for name in names])


def uint(number: int) -> TypedValue:
    return TypedValue("uint", number)


def ulong(number: int) -> TypedValue:
    return TypedValue("ulong", number)


def plain(value: object) -> object:
    return value.value if isinstance(value, TypedValue) else value


def kind_of(value: object) -> str:
    if isinstance(value, TypedValue):
        return value.kind
    return _KINDS[type(value)]


def by_name(entries: object) -> dict[str, object]:
    """The entries of a map whose keys are strings or symbols. Anything but a map has none."""
    if not isinstance(entries, dict):
        return {}
    return {name: value for key, value in entries.items() if isinstance(name := plain(key), str)}


_KINDS: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "long",
    float: "double",
    str: "string",
    bytes: "binary",
    list: "list",
    dict: "map",
    TypedArray: "array",
    Described: "described",
}
