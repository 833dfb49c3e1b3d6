"""A reader of Erlang terms, as in advanced.config and enabled_plugins. Nothing is evaluated."""

import re
from collections.abc import Callable
from typing import Final, NoReturn, TypeAlias, TypeVar

T = TypeVar("T")


class Atom(str):
    """An Erlang atom, `true` and `false` included. A plain `str` is a quoted string."""


Term: TypeAlias = (
    str | bytes | int | float | tuple["Term", ...] | list["Term"] | dict["Term", "Term"]
)

_TOKEN: Final = re.compile(
    r"""
      (?P<blank>\s+|%[^\n]*)
    | (?P<string>"(?:[^"\\]|\\.)*")
    | (?P<quoted>'(?:[^'\\]|\\.)*')
    | (?P<number>[-+]?[0-9][0-9_]*(?:\#[0-9a-zA-Z]+|\.[0-9]+(?:[eE][-+]?[0-9]+)?)?)
    | (?P<atom>fun\s+\w+:\w+/[0-9]+|[a-z][\w@]*)
    | (?P<sign><<|>>|\#\{|=>|/utf8|.)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE: Final = re.compile(
    r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{2})|x\{([0-9a-fA-F]{1,5})\}|(.))", re.S
)
_ESCAPED: Final = dict(zip("bdefnrstv", "\b\x7f\x1b\f\n\r \t\v", strict=True))
_DEPTH_MAX: Final = 50


def parse_term(text: str) -> Term:
    """One term, with or without its full stop. A `ValueError` names the line but not its text."""
    parser = _TermParser(text)
    term = parser.term(0)
    parser.skip(".")
    parser.expect("")
    return term


def is_blank(text: str) -> bool:
    return all(token.lastgroup == "blank" for token in _TOKEN.finditer(text))


def properties(term: Term) -> dict[str, Term] | None:
    """A list of `{name, Value}` pairs as a dict, or None if the term is anything else."""
    if not isinstance(term, list):
        return None
    pairs: dict[str, Term] = {}
    for item in term:
        if not (isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], Atom)):
            return None
        # As in Erlang, the first of two counts.
        pairs.setdefault(str(item[0]), item[1])
    return pairs


class _TermParser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup != "blank")
        self._advance()

    def term(self, depth: int) -> Term:
        if depth > _DEPTH_MAX:
            self._fail("less nesting")
        if self.skip("["):
            return self._items("]", lambda: self.term(depth + 1))
        if self.skip("{"):
            return tuple(self._items("}", lambda: self.term(depth + 1)))
        if self.skip("#{"):
            return dict(self._items("}", lambda: self._pair(depth + 1)))
        if self.skip("<<"):
            return b"".join(self._items(">>", self._segment))
        kind, word = self._kind, self._word
        if kind == "string":
            return self._string()
        if kind == "number":
            return self._number()
        if kind not in ("atom", "quoted"):
            self._fail("a term")
        self._advance()
        return Atom(word if kind == "atom" else _unquoted(word))

    def skip(self, sign: str) -> bool:
        found = self._word == sign
        if found:
            self._advance()
        return found

    def expect(self, sign: str) -> None:
        if not self.skip(sign):
            self._fail(f"`{sign}`" if sign else "the end")

    def _items(self, end: str, item: Callable[[], T]) -> list[T]:
        if self.skip(end):
            return []
        items = [item()]
        while self.skip(","):
            items.append(item())
        self.expect(end)
        return items

    def _pair(self, depth: int) -> tuple[Term, Term]:
        key = self.term(depth)
        if isinstance(key, list | dict | tuple):
            self._fail("a plain key")
        self.expect("=>")
        return key, self.term(depth)

    def _segment(self) -> bytes:
        if self._kind == "number":
            return bytes([int(self._number()) % 256])
        if self._kind != "string":
            self._fail("a string")
        text = self._string()
        self.skip("/utf8")
        return text.encode("utf-8", "surrogateescape")

    def _string(self) -> str:
        text = ""
        while self._kind == "string":
            text += _unquoted(self._word)
            self._advance()
        return text

    def _number(self) -> int | float:
        base, _, digits = self._word.rpartition("#")
        try:
            number = float(digits) if "." in digits else int(digits, abs(int(base or 10)))
        except ValueError:
            self._fail("a number")
        self._advance()
        return -number if base.startswith("-") else number

    def _advance(self) -> None:
        token = next(self._tokens, None)
        self._kind, self._word = (token.lastgroup, token[0]) if token else (None, "")
        self._position = token.start() if token else len(self._text.rstrip())

    def _fail(self, expected: str) -> NoReturn:
        line = self._text.count("\n", 0, self._position) + 1
        raise ValueError(f"expected {expected} in line {line}")


def _unquoted(word: str) -> str:
    def character(escape: re.Match[str]) -> str:
        octal, short, long, other = escape.groups()
        if other:
            return _ESCAPED.get(other, other)
        return chr(int(octal, 8) if octal else int(short or long, 16))

    return _ESCAPE.sub(character, word[1:-1])
