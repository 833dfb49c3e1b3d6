"""Field tables and message properties, to and from JSON."""

from typing import Final

from warrenmq.admin.reach import Row
from warrenmq.admin.values import plain_table, readable, table_of
from warrenmq.core.message import properties
from warrenmq.management.errors import bad_request

_NUMBER_BYTES: Final = {"delivery_mode": 1, "priority": 1, "timestamp": 8}
_SHORT_STRING_MAX_BYTES: Final = 255


def untyped(entries: list[list[object]]) -> Row:
    """The `[name, type, value]` entries of `admin`'s listings, as an object."""
    return {str(name): _bare(kind, value) for name, kind, value in entries}


def properties_from(given: Row) -> bytes:
    """As in RabbitMQ, names that are not properties are passed over."""
    encoded = bytes(2)
    for name, flag in properties.NAMES.items():
        if given.get(name) is not None:
            encoded = properties.with_property(encoded, flag, _encode(name, given[name]))
    return encoded


def plain_properties(encoded: bytes) -> Row:
    plain: Row = {}
    for name, flag in properties.NAMES.items():
        if (value := properties.find_property(encoded, flag)) is None:
            continue
        if name == "headers":
            plain[name] = plain_table(value)
        else:
            plain[name] = int.from_bytes(value) if name in _NUMBER_BYTES else readable(value)
    return plain


def _encode(name: str, value: object) -> bytes:
    if name == "headers":
        if isinstance(value, dict) or value == []:
            return table_of(value if isinstance(value, dict) else {})
        raise bad_request("the property headers must be an object")
    if name in _NUMBER_BYTES:
        try:
            return int(str(value)).to_bytes(_NUMBER_BYTES[name])
        except (ValueError, OverflowError):
            highest = 256 ** _NUMBER_BYTES[name] - 1
            raise bad_request(f"the property {name} must be from 0 to {highest}") from None
    if not isinstance(value, str) or len(value.encode()) > _SHORT_STRING_MAX_BYTES:
        raise bad_request(
            f"the property {name} must be a string of at most {_SHORT_STRING_MAX_BYTES} bytes"
        )
    return value.encode()


def _bare(kind: object, value: object) -> object:
    if not isinstance(value, list):
        return value
    return untyped(value) if kind == "table" else [_bare(*item) for item in value]
