"""The merged settings of all configuration files, and the syntax of rabbitmq.conf."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import filterfalse
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

from warrenmq.server.config import encrypted, keys
from warrenmq.server.config.advanced import Parameter, Special, translate
from warrenmq.server.config.erlang import Term
from warrenmq.server.config.keys import Verdict
from warrenmq.server.config.locations import read_text
from warrenmq.server.errors import NodeError

T = TypeVar("T")
D = TypeVar("D")

_SETTING: Final = re.compile(r"((?:[\w.@-]|\\\.)+)\s*=\s*(.*)")
_INCLUDE: Final = re.compile(r"include\s+([^\s#=\0][^#\0]*?)\s*(?:#.*)?")
_QUOTED: Final = re.compile(r"'([^']*)'\s*(?:#.*)?")
_VARIABLE: Final = re.compile(r"\$\((\w+)\)")
# How alike a key must be to a real one, from 0 to 1, to be taken for a slip of the fingers.
_NEAR_MISS: Final = 0.85
_DECODER: Final = ("rabbit", "config_entry_decoder")


class _Place(NamedTuple):
    """Where something was written. Places sort in the order in which they were read."""

    order: int
    origin: str
    line: int | None

    def __str__(self) -> str:
        return self.origin if self.line is None else f"{self.origin}:{self.line}"


class _Entry(NamedTuple):
    place: _Place
    # None for an Erlang term that rabbitmq.conf cannot express.
    value: str | None
    # The application and name of the Erlang term that it comes from.
    parameter: tuple[str, str] | None = None


class ConfigFile:
    """Settings by key, where the last one read counts.

    A key is honoured by taking it. `keys.py` decides what becomes of one that nobody takes.
    """

    def __init__(
        self, text: str, origin: str, environ: Mapping[str, str], plugins: Iterable[str] = ()
    ) -> None:
        self._environ = environ
        self._plugins = frozenset(plugins)
        self._entries: dict[str, _Entry] = {}
        self._terms: dict[tuple[str, str], tuple[_Place, Term]] = {}
        self._asked: set[str] = set()
        self._asked_prefixes: set[str] = set()
        self._asked_terms = {_DECODER}
        self._reasons: dict[str, str] = {}
        self._refused: dict[str, str] = {}
        self._notes: list[tuple[_Place, str]] = []
        self._places = 0
        # All that were read, in order.
        self.paths: list[Path] = []
        self._parse(text, origin, ())

    def add_file(self, path: Path, included_by: tuple[str, ...] = ()) -> None:
        self.paths.append(path)
        self._parse(read_text(path), str(path), (*included_by, os.path.realpath(path)))

    def add_terms(self, origin: str, parameters: Iterable[Parameter]) -> None:
        for application, name, term in parameters:
            place = self._next_place(origin, None)
            self._terms[application, name] = place, term
            for key, value in translate(application, name, term):
                if value is Special.CLEAR:
                    self._entries = {k: e for k, e in self._entries.items() if not _is_in(k, key)}
                else:
                    text = value if isinstance(value, str) else None
                    self._entries[key] = _Entry(place, text, (application, name))

    def take(self, key: str, read: Callable[[str], T], default: D) -> T | D:
        self._asked.add(key)
        if key not in self._entries:
            return default
        _, value, parameter = self._entries[key]
        if value is None:
            raise self.error(key, "this Erlang term is not supported: use rabbitmq.conf's form")
        try:
            return read(self._plain(value if parameter else _VARIABLE.sub(self._substitute, value)))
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

    def keys_below(self, prefix: str) -> list[str]:
        """What follows `prefix.` in each key that begins so. It takes none of them."""
        return [key[len(prefix) + 1 :] for key in self._entries if key.startswith(f"{prefix}.")]

    def take_term(
        self, application: str, name: str, read: Callable[[Term], T], default: D
    ) -> T | D:
        """A parameter of advanced.config, for what rabbitmq.conf has no key for."""
        self._asked_terms.add((application, name))
        if (application, name) not in self._terms:
            return default
        place, term = self._terms[application, name]
        try:
            return read(term)
        except ValueError as error:
            raise NodeError(f"{place}: {application}.{name}: {error}") from error

    def variable(self, name: str, read: Callable[[str], T]) -> T | None:
        """An environment variable that stands in for a key. An empty one counts as unset."""
        value = self._environ.get(name, "").strip()
        try:
            return read(self._plain(value)) if value else None
        except ValueError as error:
            raise NodeError(f"{name}: {error}") from error

    def plugin_enabled(self, name: str) -> bool:
        return name in self._plugins

    def dismiss(self, prefix: str, reason: str) -> None:
        """Warn of, and never refuse, the keys at and below `prefix` that are not taken."""
        self._reasons[prefix] = reason

    def refuse(self, key: str, reason: str) -> None:
        """If `key` is set and not taken, the node must not start without it."""
        self._refused[key] = reason

    def warn(self, key: str, problem: str) -> None:
        self._notes.append((self._entries[key].place, f"{key}: {problem}"))

    def error(self, key: str, problem: str) -> NodeError:
        return NodeError(f"{self._entries[key].place}: {key}: {problem}")

    def warnings(self) -> list[str]:
        """Once everything has been taken: what has no effect, but does no harm."""
        unused = [(place, note) for place, note, is_refused in self._unused() if not is_refused]
        return [f"{place}: {note}" for place, note in sorted(self._notes + unused)]

    def refusals(self) -> list[str]:
        """Once everything has been taken: what has no effect, and must not be ignored."""
        return [f"{place}: {note}" for place, note, refused in sorted(self._unused()) if refused]

    def _unused(self) -> Iterator[tuple[_Place, str, bool]]:
        for key, (place, value, parameter) in self._entries.items():
            if key in self._asked or parameter in self._asked_terms:
                continue
            group = keys.group_of(key, value)
            if group and group.verdict is Verdict.NO_MEANING:
                continue
            dismissed = [why for prefix, why in self._reasons.items() if _is_in(key, prefix)]
            if key in self._refused:
                yield place, f"{key} is not used: {self._refused[key]}", True
            elif dismissed:
                yield place, f"{key} is not used: {dismissed[0]}", False
            elif group is None:
                yield place, f"{key} is not used{self._hint(key)}", False
            elif group.verdict is Verdict.NAMED:
                yield place, f"{key} is not used: {group.why}", False
            elif group.verdict is Verdict.REFUSED:
                yield place, f"{key} is not supported: {group.why}{self._hint(key, '; ')}", True
            else:
                yield place, f"{key} is not supported together with the other settings", True

    def _hint(self, key: str, separator: str = ": ") -> str:
        from difflib import get_close_matches

        parent, _, name = key.rpartition(".")
        lists = (each for each in self._asked_prefixes if each.count(".") == parent.count("."))
        real = self._asked | keys.honoured_keys() | {f"{each}.{name}" for each in lists if parent}
        near = get_close_matches(key.lower(), sorted(real - {key}), n=1, cutoff=_NEAR_MISS)
        return f"{separator}did you mean {near[0]}?" if near else ""

    def _next_place(self, origin: str, line: int | None) -> _Place:
        self._places += 1
        return _Place(self._places, origin, line)

    def _parse(self, text: str, origin: str, open_files: tuple[str, ...]) -> None:
        for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
            if not line or line.startswith("#"):
                continue
            place = self._next_place(origin, number)
            if setting := _SETTING.fullmatch(line):
                self._set(place, setting[1], setting[2])
            elif include := _INCLUDE.fullmatch(line):
                self._include(place, include[1], open_files)
            else:
                erlang = " (Erlang-style files are named .config)" if line[0] in "[{%" else ""
                raise NodeError(f"{place}: expected `key = value`{erlang}")

    def _set(self, place: _Place, key: str, value: str) -> None:
        if quoted := _QUOTED.fullmatch(value):
            value = quoted[1]
        else:
            value, comment, _ = value.partition("#")
            if comment and value[-1:].strip():
                self._notes.append((place, f"{key} ends at the #; put it in '' to keep the rest"))
            if value.startswith('"'):
                self._notes.append((place, f"{key} includes its double quotes; '' would not"))
        # To replace another file's value is what fragments are for.
        if (former := self._entries.get(key)) and former.place.origin == place.origin:
            self._notes.append((place, f"{key} replaces line {former.place.line}"))
        self._entries[key] = _Entry(place, value if quoted else value.strip())

    def _include(self, place: _Place, pattern: str, open_files: tuple[str, ...]) -> None:
        folder = Path(place.origin).parent
        paths = [folder / name for name in sorted(glob.glob(pattern, root_dir=folder))]
        if not paths and "*" not in pattern:
            self._notes.append((place, f"there is no {folder / pattern} to include"))
        for path in filterfalse(Path.is_dir, paths):
            if os.path.realpath(path) in open_files:
                raise NodeError(f"{place}: {path} includes itself")
            self.add_file(path, open_files)

    def _plain(self, value: str) -> str:
        if not value.startswith(encrypted.PREFIX):
            return value
        return encrypted.decrypt(value, self._terms[_DECODER][1] if _DECODER in self._terms else [])

    def _substitute(self, reference: re.Match[str]) -> str:
        if reference[1] not in self._environ:
            raise ValueError(f"the environment variable {reference[1]} is not set")
        return self._environ[reference[1]]


def _is_in(key: str, prefix: str) -> bool:
    return f"{key}.".startswith(f"{prefix}.")
