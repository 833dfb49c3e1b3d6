"""Parses the SQL filters of AMQP Filter Expressions, as far as RabbitMQ does."""

# Interpreted: a filter is parsed once for each link.

import re
from collections.abc import Callable
from typing import Final, NamedTuple

from warrenmq.core.message.amqp10.codes import PROPERTY_NAMES
from warrenmq.protocols.amqp10.filters.expressions import (
    BinaryOperation,
    Constant,
    CurrentTime,
    Expression,
    FieldValue,
    IsAmong,
    IsLike,
    LogicalOperation,
    UnaryOperation,
)

# Both are RabbitMQ's. They bound what a filter costs for each message, and how deep it is nested.
SQL_MAX_CHARACTERS: Final = 4096
TOKENS_MAX: Final = 200
# Over all of a filter's patterns: the `%`, and the characters between two of them where there is
# a `_`. Each such character may be compared with every one of a message's.
PERCENTS_MAX: Final = 128
FLOATING_MAX_CHARACTERS: Final = 32
# Far below the interpreter's recursion limit, with the eight calls that each level takes.
_PARENTHESES_MAX: Final = 50

_TOKEN: Final = re.compile(
    r"""(?P<binary>0x(?:[0-9A-F]{2})+)
    | (?P<float>[0-9]+\.[0-9]+(?:E[+-]?[0-9]+)?)
    | (?P<integer>[0-9]+)
    | (?P<string>'(?:[^']|'')*'|"(?:[^"]|"")*")
    | (?P<qualified>[a-zA-Z][a-zA-Z_-]*\.[a-zA-Z][a-zA-Z0-9_]*)
    | (?P<word>[a-zA-Z][a-zA-Z0-9_]*)
    | (?P<delimited>\[(?:[^\[\]]|\[\[|\]\])*\])
    | (?P<operator><>|!=|<=|>=|[-=<>+*/%(),])
    | (?P<space>[ \t\f\r\n]+)
    | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_CONTROL: Final = re.compile("[\x00-\x1f\x7f]")
_KEYWORDS: Final = {"AND", "OR", "NOT", "LIKE", "IN", "IS", "NULL", "ESCAPE", "UTC"}
_RESERVED: Final = _KEYWORDS | {
    *("TRUE", "FALSE", "EXISTS", "NAN", "INF", "LOWER", "UPPER", "LEFT", "RIGHT"),
    *("SUBSTRING", "DATE"),
}
_COMPARISONS: Final = ("=", "<>", "<", "<=", ">", ">=")


class _Token(NamedTuple):
    # A keyword or an operator itself, or else "string", "constant", "field" or "end".
    kind: str
    value: object = None


def parse_sql(text: str, wall_ms: Callable[[], int]) -> Expression:
    """Raises `ValueError`, which says what is wrong."""
    if len(text) > SQL_MAX_CHARACTERS:
        raise ValueError(f"it is longer than {SQL_MAX_CHARACTERS} characters")
    found = [match for match in _TOKEN.finditer(text) if match.lastgroup != "space"]
    if len(found) > TOKENS_MAX:
        raise ValueError(f"it has more than {TOKENS_MAX} tokens")
    return _SqlParser([_token(match.lastgroup, match[0]) for match in found], wall_ms).whole()


def _token(group: str | None, text: str) -> _Token:
    if group == "operator":
        return _Token("<>" if text == "!=" else text)
    if group == "string":
        return _Token("string", text[1:-1].replace(2 * text[0], text[0]))
    if group == "binary":
        return _Token("constant", bytes.fromhex(text[2:]))
    if group in ("integer", "float"):
        return _Token("constant", int(text) if group == "integer" else float(text))
    if group == "qualified":
        return _Token("field", _qualified_field(*text.split(".")))
    if group == "delimited" and not _CONTROL.search(text):
        name = text[1:-1].replace("[[", "[").replace("]]", "]")
        return _Token("field", FieldValue("application", name))
    if text in _KEYWORDS:
        return _Token(text)
    if text in ("TRUE", "FALSE"):
        return _Token("constant", text == "TRUE")
    if group == "word" and text.upper() not in _RESERVED:
        return _Token("field", FieldValue("application", text))
    raise ValueError(f"{text!r} is not allowed there")


def _qualified_field(section: str, name: str) -> FieldValue:
    if section in ("a", "application_properties"):
        return FieldValue("application", name)
    if section in ("p", "properties") and name.replace("_", "-") in PROPERTY_NAMES:
        return FieldValue("properties", name.replace("_", "-"))
    if section in ("h", "header") and name == "priority":
        return FieldValue("header", name)
    raise ValueError(f"there is no field {section}.{name}")


class _SqlParser:
    """Recursive descent, from the operator that binds least."""

    def __init__(self, tokens: list[_Token], wall_ms: Callable[[], int]) -> None:
        self._tokens = [_Token("end"), *reversed(tokens)]
        self._wall_ms = wall_ms
        self._depth = self._percents = self._floating = 0

    def whole(self) -> Expression:
        expression = self._disjunction()
        self._expect("end")
        return expression

    def _take(self, *kinds: str) -> _Token | None:
        return self._tokens.pop() if self._tokens[-1].kind in kinds else None

    def _expect(self, *kinds: str) -> _Token:
        token = self._take(*kinds)
        if token is None:
            raise ValueError(f"expected {' or '.join(kinds)}, not {self._tokens[-1].kind}")
        return token

    def _disjunction(self) -> Expression:
        return self._joined("OR", lambda: self._joined("AND", self._negation))

    def _joined(self, keyword: str, operand: Callable[[], Expression]) -> Expression:
        operands = [operand()]
        while self._take(keyword):
            operands.append(operand())
        return operands[0] if len(operands) == 1 else LogicalOperation(keyword == "OR", operands)

    def _negation(self) -> Expression:
        return UnaryOperation("NOT", self._negation()) if self._take("NOT") else self._predicate()

    def _predicate(self) -> Expression:
        subject = self._sum()
        if comparison := self._take(*_COMPARISONS):
            return BinaryOperation(comparison.kind, subject, self._sum())
        predicate: Expression
        if isinstance(subject, FieldValue) and self._take("IS"):
            is_negated = self._take("NOT")
            self._expect("NULL")
            predicate = UnaryOperation("IS NULL", subject)
        elif (is_negated := self._take("NOT")) or self._tokens[-1].kind in ("LIKE", "IN"):
            is_like = self._expect("LIKE", "IN").kind == "LIKE"
            predicate = self._like(subject) if is_like else self._among(subject)
        else:
            return subject
        return UnaryOperation("NOT", predicate) if is_negated else predicate

    def _like(self, subject: Expression) -> Expression:
        pattern = str(self._expect("string").value)
        escape = str(self._expect("string").value) if self._take("ESCAPE") else None
        if escape is not None and len(escape) != 1:
            raise ValueError("ESCAPE takes one character")
        if _CONTROL.search(pattern):
            raise ValueError("a pattern has a control character")
        parts: list[list[str | None]] = [[]]
        characters = iter(pattern)
        for character in characters:
            if character == escape:
                if (escaped := next(characters, None)) is None:
                    raise ValueError("a pattern ends with its escape character")
                parts[-1].append(escaped)
            elif character == "%":
                parts.append([])
            else:
                parts[-1].append(None if character == "_" else character)
        self._percents += len(parts) - 1
        self._floating += sum(len(part) for part in parts[1:-1] if None in part)
        if self._percents > PERCENTS_MAX or self._floating > FLOATING_MAX_CHARACTERS:
            raise ValueError(
                f"its patterns have more than {PERCENTS_MAX} '%', or more than "
                f"{FLOATING_MAX_CHARACTERS} characters around a '_' between two '%'"
            )
        return IsLike(subject, parts)

    def _among(self, subject: Expression) -> Expression:
        self._expect("(")
        choices = [self._sum()]
        while self._expect(",", ")").kind == ",":
            choices.append(self._sum())
        return IsAmong(subject, choices)

    def _sum(self) -> Expression:
        expression = self._product()
        while operator := self._take("+", "-"):
            expression = BinaryOperation(operator.kind, expression, self._product())
        return expression

    def _product(self) -> Expression:
        expression = self._signed()
        while operator := self._take("*", "/", "%"):
            expression = BinaryOperation(operator.kind, expression, self._signed())
        return expression

    def _signed(self) -> Expression:
        sign = self._take("+", "-")
        return self._primary() if sign is None else UnaryOperation(sign.kind, self._primary())

    def _primary(self) -> Expression:
        token = self._expect("field", "constant", "string", "UTC", "(")
        if isinstance(token.value, FieldValue):
            return token.value
        if token.kind == "UTC":
            self._expect("(")
            self._expect(")")
            return CurrentTime(self._wall_ms)
        if token.kind != "(":
            return Constant(token.value)
        self._depth += 1
        if self._depth > _PARENTHESES_MAX:
            raise ValueError(f"parentheses are nested more than {_PARENTHESES_MAX} deep")
        inner = self._disjunction()
        self._expect(")")
        self._depth -= 1
        return inner
