"""What filters are made of. Each is evaluated to a plain value, and None is SQL's unknown."""

import re
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.message.amqp10.content import MessageContent
from warrenmq.core.message.amqp10.values import plain

# What a message without a priority has.
_DEFAULT_PRIORITY: Final = 4
# Arithmetic beyond this is unknown, as its cost would grow with each step.
_INTEGER_MAX_BITS: Final = 128


class Expression:
    def evaluate(self, content: MessageContent) -> object:
        raise NotImplementedError


@final
class Constant(Expression):
    def __init__(self, value: object) -> None:
        self._value = comparable(value)

    def evaluate(self, content: MessageContent) -> object:
        return self._value


@final
class CurrentTime(Expression):
    def __init__(self, wall_ms: Callable[[], int]) -> None:
        self._wall_ms = wall_ms

    def evaluate(self, content: MessageContent) -> object:
        return self._wall_ms()


@final
class FieldValue(Expression):
    """`section` is "header", "properties" or "application"."""

    def __init__(self, section: str, name: str) -> None:
        self._section = section
        self._name = name

    def evaluate(self, content: MessageContent) -> object:
        if self._section == "application":
            return comparable(content.application_properties().get(self._name))
        if self._section == "properties":
            return comparable(content.property(self._name))
        priority = content.priority()
        return _DEFAULT_PRIORITY if priority is None else priority


@final
class IsPresent(Expression):
    """Whether there is an application property of this name, even a null."""

    def __init__(self, name: str) -> None:
        self._name = name

    def evaluate(self, content: MessageContent) -> object:
        return self._name in content.application_properties()


@final
class LogicalOperation(Expression):
    """OR if `decisive` is true, and AND if it is false."""

    def __init__(self, decisive: bool, operands: list[Expression]) -> None:
        self._decisive = decisive
        self._operands = operands

    def evaluate(self, content: MessageContent) -> object:
        result: object = not self._decisive
        for operand in self._operands:
            value = operand.evaluate(content)
            if not isinstance(value, bool):
                result = None
            elif value == self._decisive:
                return value
        return result


@final
class UnaryOperation(Expression):
    def __init__(self, operator: str, operand: Expression) -> None:
        self._operator = operator
        self._operand = operand

    def evaluate(self, content: MessageContent) -> object:
        value = self._operand.evaluate(content)
        if self._operator == "IS NULL":
            return value is None
        if self._operator == "NOT":
            return not value if isinstance(value, bool) else None
        return _calculate(self._operator, 0, value)


@final
class BinaryOperation(Expression):
    def __init__(self, operator: str, left: Expression, right: Expression) -> None:
        self._operator = operator
        self._left = left
        self._right = right

    def evaluate(self, content: MessageContent) -> object:
        operator = self._operator
        left, right = self._left.evaluate(content), self._right.evaluate(content)
        if left is None or right is None:
            return None
        if operator == "=":
            return _is_equal(left, right)
        if operator == "<>":
            return not _is_equal(left, right)
        if operator in "+-*/%":
            return _calculate(operator, left, right)
        if operator in ("<=", ">=") and not isinstance(left, bool) and _is_equal(left, right):
            return True
        return _is_less(left, right) if operator[0] == "<" else _is_less(right, left)


@final
class IsAmong(Expression):
    def __init__(self, subject: Expression, choices: list[Expression]) -> None:
        self._subject = subject
        self._choices = choices

    def evaluate(self, content: MessageContent) -> object:
        value = self._subject.evaluate(content)
        if value is None:
            return None
        return any(_is_equal(value, choice.evaluate(content)) for choice in self._choices)


@final
class IsLike(Expression):
    """`parts` lie between the pattern's `%`. None stands for `_`."""

    def __init__(self, subject: Expression, parts: list[list[str | None]]) -> None:
        self._subject = subject
        self._parts = [_PatternPart(part) for part in parts]

    def evaluate(self, content: MessageContent) -> object:
        value = self._subject.evaluate(content)
        if not isinstance(value, bytes):
            return None
        text = value.decode("utf-8", "surrogateescape")
        first, last = self._parts[0], self._parts[-1]
        if len(self._parts) == 1:
            return len(text) == first.length and first.is_at(text, 0)
        at, end = first.length, len(text) - last.length
        if at > end or not (first.is_at(text, 0) and last.is_at(text, end)):
            return False
        for index in range(1, len(self._parts) - 1):
            at = self._parts[index].end_of_first(text, at, end)
            if at < 0:
                return False
        return True


@final
class _PatternPart:
    def __init__(self, characters: list[str | None]) -> None:
        self.length: i64 = len(characters)
        self._plain = "".join([each or "" for each in characters])
        # Of a fixed length, so it never backtracks.
        self._pattern: re.Pattern[str] | None = None
        if None in characters:
            source = "".join(["." if each is None else re.escape(each) for each in characters])
            self._pattern = re.compile(source, re.DOTALL)

    def is_at(self, text: str, at: i64) -> bool:
        if self._pattern is None:
            return text.startswith(self._plain, at)
        return self._pattern.match(text, at) is not None

    def end_of_first(self, text: str, at: i64, end: i64) -> i64:
        """Where its first occurrence between `at` and `end` ends, or -1."""
        if self._pattern is not None:
            match = self._pattern.search(text, at, end)
            return -1 if match is None else match.end()
        found: i64 = text.find(self._plain, at, end)
        return -1 if found < 0 else found + self.length


def comparable(typed: object) -> object:
    """As in RabbitMQ, a string is its bytes, and a list or a map is no value at all."""
    value = plain(typed)
    if isinstance(value, str):
        return value.encode()
    return value if isinstance(value, bytes | int | float) else None


def _is_equal(left: object, right: object) -> bool:
    return isinstance(left, bool) == isinstance(right, bool) and left == right


def _is_less(left: object, right: object) -> bool:
    if isinstance(left, bytes) and isinstance(right, bytes):
        return left < right
    if isinstance(left, bool) or isinstance(right, bool):
        return False
    return isinstance(left, int | float) and isinstance(right, int | float) and left < right


def _calculate(operator: str, left: object, right: object) -> object:
    if isinstance(left, bool) or isinstance(right, bool):
        return None
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        return None
    if _is_huge(left) or _is_huge(right):
        return None
    if operator == "+":
        return left + right
    if operator == "-":
        return left - right
    if operator == "*":
        return left * right
    if right == 0:
        return None
    if operator == "/":
        return left / right
    if isinstance(left, int) and isinstance(right, int):
        remainder = abs(left) % abs(right)
        return -remainder if left < 0 else remainder
    return None


def _is_huge(number: object) -> bool:
    return isinstance(number, int) and number.bit_length() > _INTEGER_MAX_BITS
