"""Text and JSON in rabbitmqctl's layouts, which scripts parse."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Final

from msgspec import json

Row = dict[str, Any]

_CONTROL_CHARACTER: Final = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Clients choose names. One must not be able to forge a row, or drive the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\{ord(match[0]):03o}", text)


def json_text(value: object) -> str:
    return json.encode(value).decode()


def json_lines(rows: Sequence[Row]) -> list[str]:
    objects = [f"{',' if index else ''}{json_text(row)}" for index, row in enumerate(rows)]
    return ["[", *objects, "]"]


def cells_of(row: Row) -> list[str]:
    return [printable(_cell(*item)) for item in row.items()]


def table_lines(rows: Sequence[Row], headers: bool) -> list[str]:
    lines = ["\t".join(cells_of(row)) for row in rows]
    return ["\t".join(rows[0]), *lines] if rows and headers else lines


def csv_lines(rows: Sequence[Row], headers: bool) -> list[str]:
    table = [line.replace('"', '""').split("\t") for line in table_lines(rows, headers)]
    return [",".join(f'"{cell}"' for cell in cells) for cells in table]


def section_lines(sections: dict[str, list[str]]) -> list[str]:
    lines: list[str] = []
    for title, content in sections.items():
        lines += [title, "", *map(printable, content or ["(none)"]), ""]
    return lines[:-1]


def _cell(column: str, value: Any) -> str:
    if column in ("arguments", "changed_arguments", "client_properties"):
        return _typed_term("table", value)
    if column == "effective_policy_definition":
        return _listed(f'{{<<"{key}">>, {_plain(item)}}}' for key, item in value)
    if column == "catching_up" and value != "":
        return _listed(f"{node}: {count}" for node, count in value.items())
    return _plain(value)


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return _listed(map(_plain, value))
    return str(value)


def _listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _typed_term(kind: str, value: Any) -> str:
    if kind == "table":
        items = [f"{{{json_text(name)},{_typed_term(*typed)}}}" for name, *typed in value]
    elif kind == "array":
        items = [_typed_term(*typed) for typed in value]
    else:
        return "undefined" if value is None else json_text(value)
    return f"[{','.join(items)}]"
