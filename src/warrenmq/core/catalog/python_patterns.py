"""Rewrites a Python regular expression for PCRE2, so that it matches the same names.

Release 0.1.0 matched with `re`, and the dialects differ in small ways: `\\Z`, `\\v`, `\\w`, `\\s`,
`\\N{...}`, flags. So `re`'s own parser reads the pattern, and each item is spelled out.
"""

import re
import warnings
from importlib import import_module
from itertools import groupby
from typing import Any, Final, NamedTuple

# It has no public name and no type stubs.
_parser: Final[Any] = import_module("re._parser")

_Item = tuple[Any, Any]

# No name is long enough to tell a larger count from this, and PCRE2 copies a group for each.
_REPEAT_MAX: Final = 256
_REPEAT_SUFFIXES: Final = {"MAX_REPEAT": "", "MIN_REPEAT": "?", "POSSESSIVE_REPEAT": "+"}
# PCRE2 counts no step while it passes plain items, so a long run of them is given some.
_ITEMS_PER_STEP: Final = 32
_ANYTHING: Final = r"\p{Any}"
_NOTHING: Final = "(?:(?!))"
# What goes between the brackets, without and with the ASCII flag.
_CATEGORIES: Final = {
    "DIGIT": (r"\p{Nd}", "0-9"),
    "WORD": (r"\p{Xan}_", "0-9A-Za-z_"),
    "SPACE": (
        r"\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000",
        r"\t-\r\x20",
    ),
}
# Python takes these for one letter when it ignores case.
_FORMS_OF_I: Final = (0x49, 0x69, 0x130, 0x131)
_SURROGATES: Final = range(0xD800, 0xE000)
# `(?t)`, which Python 3.11 parses and then cannot compile.
_TEMPLATE_FLAG: Final = 1
# Our own flag: classes cover only ASCII, whatever is said of case.
_PCRE_FLAG: Final = 1 << 20


class Translation(NamedTuple):
    source: str
    # Whether it can match only at the start.
    is_anchored: bool
    # Text that every name that matches contains.
    required: str


def translate(pattern: str, ignore_case: bool, as_pcre: bool) -> Translation | None:
    """None if Python does not take the pattern. With `as_pcre`, `\\w` and the like are ASCII."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parser.parse(pattern, re.IGNORECASE if ignore_case else 0)
        flags, items = int(tree.state.flags) | (_PCRE_FLAG if as_pcre else 0), list(tree)
        # A search finds the same names without a leading `.*`, in far fewer steps.
        start = next((at for at, item in enumerate(items) if not _is_optional(item)), len(items))
        source = _sequence(items[start:], flags)
    except (re.error, ValueError, OverflowError, RecursionError):
        return None
    required = "" if flags & re.IGNORECASE else _longest_literal(items)
    return Translation(_case(flags) + source, source.startswith(r"\A"), required)


def _is_optional(item: _Item) -> bool:
    operator, operand = item
    if operator.name not in ("MAX_REPEAT", "MIN_REPEAT"):
        return False
    return operand[0] == 0 and [each.name for each, _ in operand[2]] == ["ANY"]


def _longest_literal(items: list[_Item]) -> str:
    runs = groupby(items, key=lambda item: item[0].name == "LITERAL")
    texts = ("".join(chr(code) for _, code in run) for is_literal, run in runs if is_literal)
    return max(texts, key=len, default="")


def _sequence(items: Any, flags: int) -> str:
    parts = [_item(operator.name, operand, flags) for operator, operand in items]
    starts = range(0, len(parts), _ITEMS_PER_STEP)
    return "(?=)".join("".join(parts[at : at + _ITEMS_PER_STEP]) for at in starts)


def _item(operator: str, operand: Any, flags: int) -> str:
    match operator:
        case "LITERAL" if not flags & re.IGNORECASE and operand not in _SURROGATES:
            return _character(operand)
        case "LITERAL" | "NOT_LITERAL":
            return _set([(operand, operand)], [], operator == "NOT_LITERAL", flags)
        case "IN":
            ranges = [value for kind, value in operand if kind.name == "RANGE"]
            ranges += [(value, value) for kind, value in operand if kind.name == "LITERAL"]
            categories = [value.name for kind, value in operand if kind.name == "CATEGORY"]
            return _set(ranges, categories, operand[0][0].name == "NEGATE", flags)
        case "ANY":
            return _ANYTHING if flags & re.DOTALL else r"[^\n]"
        case "AT":
            return _position(operand.name, flags)
        case "BRANCH":
            return f"(?:{'|'.join(_sequence(branch, flags) for branch in operand[1])})"
        case "SUBPATTERN":
            number, added, removed, items = operand
            inner = ((flags & ~int(re.ASCII) if added & re.UNICODE else flags) | added) & ~removed
            case = _case(inner) if added or removed else ""
            return f"({'' if number else '?:'}{case}{_sequence(items, inner)})"
        case "ATOMIC_GROUP":
            return f"(?>{_sequence(operand, flags)})"
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT" if not flags & _TEMPLATE_FLAG:
            return _repeat(operand, flags) + _REPEAT_SUFFIXES[operator]
        case "ASSERT" | "ASSERT_NOT":
            direction, items = operand
            if direction < 0 and len(set(items.getwidth())) > 1:
                raise re.error("look-behind requires fixed-width pattern")
            opening = ("<" if direction < 0 else "") + ("=" if operator == "ASSERT" else "!")
            return f"(?{opening}{_sequence(items, flags)})"
        case "GROUPREF":
            return rf"(?{'i' if flags & re.IGNORECASE else ''}:\g{{{operand}}})"
        case "GROUPREF_EXISTS":
            number, present, absent = operand
            return f"(?({number}){_sequence(present, flags)}|{_sequence(absent or [], flags)})"
        case "FAILURE":
            return _NOTHING
    raise re.error(f"unsupported operator {operator}")


def _case(flags: int) -> str:
    """With the ASCII flag, `_set` lists both cases itself."""
    return "(?i)" if flags & re.IGNORECASE and not flags & re.ASCII else "(?-i)"


def _repeat(operand: Any, flags: int) -> str:
    least, most, items = operand
    body = _sequence(items, flags)
    if len(items) != 1 or items[0][0].name in (*_REPEAT_SUFFIXES, "AT", "ASSERT", "ASSERT_NOT"):
        body = f"(?:{body})"
    if items.getwidth()[1] == 0:
        # Once is as good as many times, and PCRE2 wants a bound inside a look-behind.
        least, most = min(least, 1), min(most, 1)
    return f"{body}{{{min(least, _REPEAT_MAX)},{most if most <= _REPEAT_MAX else ''}}}"


def _position(name: str, flags: int) -> str:
    word = f"[{_members('WORD', flags)}]"
    match name:
        case "AT_BEGINNING" if flags & re.MULTILINE:
            return r"(?<![^\n])"
        case "AT_END":
            return r"(?![^\n])" if flags & re.MULTILINE else r"\Z"
        case "AT_END_STRING":
            return r"\z"
        case "AT_BOUNDARY":
            return f"(?-i:(?(?<={word})(?!{word})|(?={word})))"
        case "AT_NON_BOUNDARY":
            return rf"(?-i:(?!\A\z)(?(?<={word})(?={word})|(?!{word})))"
    return r"\A"


def _set(ranges: list[tuple[int, int]], categories: list[str], negated: bool, flags: int) -> str:
    if flags & re.IGNORECASE:
        ranges = ranges + _other_cases(ranges, bool(flags & re.ASCII))
    listed = "".join(_range(low, high) for low, high in ranges)
    choices = []
    for category in categories:
        members = _members(category.rpartition("_")[2], flags)
        if "_NOT_" in category:
            choices.append(f"[^{members}]")
        else:
            listed += members
    if listed and not choices:
        return f"[{'^' if negated else ''}{listed}]"
    either = "|".join([*choices, f"[{listed}]"] if listed else choices) or _NOTHING
    return f"(?:(?!{either}){_ANYTHING})" if negated else f"(?>{either})"


def _members(category: str, flags: int) -> str:
    return _CATEGORIES[category][bool(flags & re.ASCII or flags & _PCRE_FLAG)]


def _other_cases(ranges: list[tuple[int, int]], only_ascii: bool) -> list[tuple[int, int]]:
    if not only_ascii:
        has_i = any(low <= code <= high for low, high in ranges for code in _FORMS_OF_I)
        return [(code, code) for code in _FORMS_OF_I if has_i]
    return [
        (max(low, first) ^ 0x20, min(high, last) ^ 0x20)
        for low, high in ranges
        for first, last in (b"AZ", b"az")
        if low <= last and high >= first
    ]


def _range(low: int, high: int) -> str:
    """UTF-8 has no surrogates, so PCRE2 cannot name them."""
    low = _SURROGATES.stop if low in _SURROGATES else low
    high = _SURROGATES.start - 1 if high in _SURROGATES else high
    if low >= high:
        return _character(low) if low == high else ""
    return f"{_character(low)}-{_character(high)}"


def _character(code: int) -> str:
    return chr(code) if code > 0x7F or chr(code).isalnum() else rf"\x{code:02x}"
