"""Conversion of field tables, names and ids to plain data, fit for JSON."""

from decimal import Decimal

from warrenmq.core.catalog.wording import pid as pid
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.tables import (
    TYPE_NAMES,
    Field,
    decode_table,
    encode_table,
    split_array,
    split_table,
)


def readable(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def typed_table(content: bytes) -> list[list[object]]:
    """`[name, type, value]` for each entry. An array's items are `[type, value]`."""
    try:
        decode_table(content)
    except ValueError:
        # One client's malformed table must not break the listing of all.
        return [["(malformed)", "binary", content.hex()]]
    return _entries(content)


def plain_table(content: bytes) -> dict[str, object]:
    """A table that is known to be well formed, as a JSON object."""
    return {readable(name): _plain(field) for name, field in reversed(split_table(content))}


def table_of(given: dict[str, object]) -> bytes:
    """A JSON object as a field table."""
    try:
        content = encode_table(given)
        # Refuses nesting that is too deep for clients to be sent.
        decode_table(content)
    except (ValueError, RecursionError) as error:
        raise PreconditionFailedError(str(error)) from None
    return content


def _entries(content: bytes) -> list[list[object]]:
    return [[readable(name), *_typed(field)] for name, field in split_table(content)]


def _typed(field: Field) -> list[object]:
    value: object
    if field.tag == "F":
        value = _entries(field.data)
    elif field.tag == "A":
        value = [_typed(item) for item in split_array(field.data)]
    else:
        value = _plain(field)
    return [TYPE_NAMES[field.tag], value]


def _plain(field: Field) -> object:
    if field.tag == "F":
        return plain_table(field.data)
    if field.tag == "A":
        return [_plain(item) for item in split_array(field.data)]
    value = readable(field.data) if field.tag in "Sx" else field.value()
    return float(value) if isinstance(value, Decimal) else value
