"""The syntax of rabbitmq.conf: `key = value` lines, `#` comments and `$(VARIABLE)`."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

from warrenmq.server.errors import NodeError
from warrenmq.server.text_files import decode_text

T = TypeVar("T")
D = TypeVar("D")

_SETTING: Final = re.compile(r"((?:[\w.@-]|\\\.)+)\s*=\s*(.*)")
_QUOTED: Final = re.compile(r"'([^']*)'\s*(?:#.*)?")
_VARIABLE: Final = re.compile(r"\$\((\w+)\)")
# How alike a key must be to a real one, from 0 to 1, to be taken for a slip of the fingers.
_NEAR_MISS: Final = 0.85


class _Entry(NamedTuple):
    line: int
    value: str


class ConfigFile:
    """A parsed rabbitmq.conf. It notes which keys are read, so that the others can be reported."""

    def __init__(self, text: str, origin: str, environ: Mapping[str, str]) -> None:
        self._origin = origin
        self._environ = environ
        self._entries: dict[str, _Entry] = {}
        self._asked: set[str] = set()
        self._asked_prefixes: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._notes: list[tuple[int, str]] = []
        for number, line in enumerate(text.split("\n"), start=1):
            self._parse(number, line.strip())

    @classmethod
    def read(cls, path: Path, environ: Mapping[str, str]) -> "ConfigFile":
        try:
            return cls(decode_text(path.read_bytes()), str(path), environ)
        except OSError as error:
            raise NodeError(f"cannot read the config file {path}: {error.strerror}") from error
        except UnicodeError as error:
            raise NodeError(f"{path}: this is not UTF-8 or UTF-16 text") from error

    def take(self, key: str, read: Callable[[str], T], default: D) -> T | D:
        self._asked.add(key)
        if key not in self._entries:
            return default
        try:
            return read(_VARIABLE.sub(self._substitute, self._entries[key].value))
        except ValueError as error:
            raise self.error(key, str(error)) from error

    def take_all(self, prefix: str, read: Callable[[str], T]) -> dict[str, T]:
        """The values of all keys `prefix.NAME`, by name, in the order of the file."""
        self._asked_prefixes.add(prefix)
        values = {}
        for key in self._entries:
            name = key.removeprefix(f"{prefix}.")
            if name != key and (value := self.take(key, read, None)) is not None:
                values[name.replace("\\.", ".")] = value
        return values

    def variable(self, name: str, read: Callable[[str], T]) -> T | None:
        """An environment variable that stands in for a key. An empty one counts as unset."""
        value = self._environ.get(name, "").strip()
        try:
            return read(value) if value else None
        except ValueError as error:
            raise NodeError(f"{name}: {error}") from error

    def agree(self, key: str, *usual: str) -> None:
        """Count a key as used if it asks for what is done anyway."""
        if key in self._entries and self._entries[key].value.lower() in usual:
            self._asked.add(key)

    def dismiss(self, prefix: str, reason: str) -> None:
        """Say why a key, and those below it, have no effect unless they are taken."""
        self._reasons[prefix] = reason

    def error(self, key: str, problem: str) -> NodeError:
        return NodeError(f"{self._origin}:{self._entries[key].line}: {key}: {problem}")

    def warnings(self) -> list[str]:
        unused = [
            (entry.line, f"{key} is not used{self._explain(key)}")
            for key, entry in self._entries.items()
            if key not in self._asked
        ]
        return [f"{self._origin}:{line}: {note}" for line, note in sorted(self._notes + unused)]

    def _explain(self, key: str) -> str:
        for prefix, reason in self._reasons.items():
            if f"{key}.".startswith(f"{prefix}."):
                return f": {reason}"
        name = key.rpartition(".")[2]
        real = self._asked | {f"{prefix}.{name}" for prefix in self._asked_prefixes}
        near = get_close_matches(key.lower(), sorted(real), n=1, cutoff=_NEAR_MISS)
        return f": did you mean {near[0]}?" if near else ""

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

    def _substitute(self, reference: re.Match[str]) -> str:
        if reference[1] not in self._environ:
            raise ValueError(f"the environment variable {reference[1]} is not set")
        return self._environ[reference[1]]
