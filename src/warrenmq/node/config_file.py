"""The syntax of rabbitmq.conf: `key = value` lines, `#` comments and `$(VARIABLE)`."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

from warrenmq.links.text_files import decode_text
from warrenmq.node.errors import NodeError

T = TypeVar("T")
D = TypeVar("D")

_SETTING: Final = re.compile(r"((?:[\w.@-]|\\\.)+)\s*=\s*(.*)")
_QUOTED: Final = re.compile(r"'([^']*)'\s*(?:#.*)?")
_VARIABLE: Final = re.compile(r"\$\((\w+)\)")


class _Entry(NamedTuple):
    line: int
    value: str


class ConfigFile:
    """Hands out each value once, so that those left over can be reported as unused."""

    def __init__(self, text: str, origin: str, environ: Mapping[str, str]) -> None:
        self._origin = origin
        self._environ = environ
        self._entries: dict[str, _Entry] = {}
        self._unused: dict[str, None] = {}
        self._notes: list[tuple[int, str]] = []
        for number, line in enumerate(text.split("\n"), start=1):
            self._parse(number, line.strip())

    @classmethod
    def read(cls, path: Path, environ: Mapping[str, str]) -> "ConfigFile":
        try:
            return cls(decode_text(path.read_bytes()), str(path), environ)
        except OSError as error:
            raise NodeError(f"cannot read the config file {path}: {error.strerror}") from error

    def take(self, key: str, read: Callable[[str], T], default: D) -> T | D:
        if key not in self._entries:
            return default
        self._unused.pop(key, None)
        try:
            return read(_VARIABLE.sub(self._variable, self._entries[key].value))
        except ValueError as error:
            raise self.error(key, str(error)) from error

    def take_all(self, prefix: str, read: Callable[[str], T]) -> dict[str, T]:
        """The values of all keys `prefix.NAME`, by name, in the order of the file."""
        values = {}
        for key in self._entries:
            name = key.removeprefix(f"{prefix}.")
            if name != key and (value := self.take(key, read, None)) is not None:
                values[name.replace("\\.", ".")] = value
        return values

    def error(self, key: str, problem: str) -> NodeError:
        return NodeError(f"{self._origin}:{self._entries[key].line}: {key}: {problem}")

    def warnings(self) -> list[str]:
        unused = [(self._entries[key].line, f"{key} is not used") for key in self._unused]
        return [f"{self._origin}:{line}: {note}" for line, note in sorted(self._notes + unused)]

    def _parse(self, number: int, line: str) -> None:
        if not line or line.startswith("#"):
            return
        setting = _SETTING.fullmatch(line)
        if not setting:
            erlang = " (Erlang-style .config files are not read)" if line[0] in "[{%" else ""
            raise NodeError(f"{self._origin}:{number}: expected `key = value`{erlang}")
        key, value = setting.groups()
        if quoted := _QUOTED.fullmatch(value):
            value = quoted[1]
        else:
            value, comment, _ = value.partition("#")
            if comment and value[-1:].strip():
                self._notes.append((number, f"{key} ends at the #; put it in '' to keep the rest"))
            if value.startswith('"'):
                self._notes.append((number, f"{key} includes its double quotes; '' would not"))
        if key in self._entries:
            self._notes.append((number, f"{key} replaces line {self._entries[key].line}"))
        self._entries[key] = _Entry(number, value if quoted else value.strip())
        self._unused[key] = None

    def _variable(self, reference: re.Match[str]) -> str:
        if reference[1] not in self._environ:
            raise ValueError(f"the environment variable {reference[1]} is not set")
        return self._environ[reference[1]]
