"""The regular expressions of policies, permissions and listings, matched within a limit.

Every node must give the same answer, so the limit is PCRE2's count of steps and never time. That
count depends on the library's version, which is pinned, and on the JIT, which is off.

Patterns mean what they mean to PCRE2. Release 0.1.0 used Python's `re`, and what it stored keeps
that meaning: where the two differ, a record lists its pattern in `as_pcre` to get PCRE2's.
"""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Final

import pcre2

from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE, TOP_LEVEL
from warrenmq.core.catalog.python_patterns import translate
from warrenmq.core.errors import PreconditionFailedError

# A millisecond or two. Past it, a pattern does not match.
STEPS_MAX: Final = 100_000
# Reading a pattern takes some microseconds for each character.
LENGTH_MAX: Final = 16_384
# One step may pass over all of a pattern that was not rewritten.
PCRE_LENGTH_MAX: Final = 512
# For what a match must remember in order to backtrack. Past it, too, a pattern does not match.
_HEAP_MAX_KIB: Final = 4_096
_COMPILED_MAX: Final = 4_096

# Python takes these for something else. The second kind can still be rewritten, and so be long.
_OTHER_SYNTAX: Final = re.compile(r"\\[ZvB]|\{[ \t]*,|\{[\d,]*[ \t][\d, \t]*\}|\(\?[sx]*[im]")
_OTHER_CLASSES: Final = re.compile(r"\\[wWdDsSb]")
_ESCAPE: Final = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\x(?:\{([0-9a-fA-F]+)\}|([0-9a-fA-F]{1,2}))|\\.", re.DOTALL
)
_POSIX_CLASS: Final = re.compile(r"\[:\^?[a-z]+:\]")
# These would lift the limit, or act on the search that is put around the pattern.
_CONTROL: Final = re.compile(r"\(\*[A-Z:]|\(\?(?:R|0+)\)|\\g[<']0+[>']")
_SURROGATE: Final = re.compile("[\ud800-\udfff]")

log = logging.getLogger(__name__)


class Pattern:
    """A compiled pattern. One with a `problem` matches nothing."""

    def __init__(self, text: str, ignore_case: bool, as_pcre: bool = True) -> None:
        self.text = text
        self.problem = ""
        # Text that every name that matches contains, for ruling most names out cheaply.
        self.required = ""
        self._by_limit: dict[int, Any] = {}
        self._was_reported = False
        text = _SURROGATE.sub("\ufffd", text)
        translation = None if _POSIX_CLASS.search(text) else translate(text, ignore_case, as_pcre)
        self.is_python = translation is not None
        if as_pcre and _OTHER_SYNTAX.search(text) and not _pcre_problem(text):
            translation = None
        # A rewritten pattern names its classes' members itself.
        self._flags = pcre2.ASCII if translation is None else pcre2.NOFLAG
        if translation is not None:
            source, is_anchored, self.required = translation
        else:
            # The ending closes a `\Q` or a comment that the pattern left open.
            source, is_anchored = f"(?{'i' * ignore_case}:{_spelled(text)}\\E(?x)\n)", False
            self.problem = _pcre_problem(text)
        # PCRE2's own search would start the count again at each position.
        self._source = source if is_anchored else rf"\A(?s:.*?){source}"
        try:
            self._compiled(STEPS_MAX)
        except pcre2.PatternError as error:
            self.problem = self.problem or error.msg.partition("; ")[2]

    def matches(self, name: str) -> bool:
        """Whether it is found anywhere in `name`."""
        found = self.search(name, STEPS_MAX)
        if found is None:
            self.report(name)
        return bool(found)

    def search(self, name: str, steps: int) -> bool | None:
        """None if `steps` were not enough to tell."""
        if self.problem:
            self.report(name)
            return False
        if self.required not in name:
            return False
        # A routing key may hold bytes that are not UTF-8.
        subject = name if name.isascii() else _SURROGATE.sub("\ufffd", name)
        try:
            return self._compiled(steps).search(subject) is not None
        except pcre2.LibraryError:
            return None

    def report(self, name: str) -> None:
        """Log, only once, that the pattern was given up on."""
        if not self._was_reported:
            self._was_reported = True
            reason = self.problem or "it takes too many steps"
            log.warning("the pattern %.200r is taken not to match %r: %s", self.text, name, reason)

    def _compiled(self, steps: int) -> Any:
        compiled = self._by_limit.get(steps)
        if compiled is None:
            settings = f"(*LIMIT_MATCH={steps})(*LIMIT_HEAP={_HEAP_MAX_KIB})(*LF)"
            compiled = pcre2.compile(settings + self._source, self._flags, jit=False)
            self._by_limit[steps] = compiled
        return compiled


@lru_cache(_COMPILED_MAX)
def compile_pattern(text: str, as_pcre: bool = True) -> Pattern:
    """For a pattern that is stored. It never raises."""
    return Pattern(text, ignore_case=False, as_pcre=as_pcre)


def check_pattern(text: str, level: int = TOP_LEVEL, ignore_case: bool = False) -> Pattern:
    """For a pattern from a user. `level` is the cluster's, if other nodes will read it."""
    if len(text) > LENGTH_MAX:
        raise _invalid(text, f"it is longer than {LENGTH_MAX} characters")
    pattern = Pattern(text, ignore_case) if ignore_case else compile_pattern(text)
    if pattern.problem:
        raise _invalid(text, pattern.problem)
    if not pattern.is_python and level < LEVEL_0_2:
        raise _invalid(
            text, f"POSIX classes and other syntax that only PCRE has need {NEEDS_UPGRADE}"
        )
    return pattern


def pcre_patterns(
    texts: Sequence[str], level: int, stored: Sequence[str], stored_as_pcre: Sequence[str]
) -> tuple[str, ...]:
    """Checks a record's patterns, and returns its `as_pcre`.

    One that the record has already keeps its meaning, as definitions are imported at each start.
    """
    for text in texts:
        check_pattern(text, level)
    return tuple(
        text
        for text in dict.fromkeys(texts)
        if (text in stored_as_pcre if text in stored else level >= LEVEL_0_2 and _differs(text))
    )


def _differs(text: str) -> bool:
    return bool(_OTHER_SYNTAX.search(text) or _OTHER_CLASSES.search(text))


def _spelled(text: str) -> str:
    """The library has PCRE2 read `\\x` as JavaScript does, so that `\\x{41}` would be 41 x's."""

    def respell(escape: re.Match[str]) -> str:
        code = escape[1] or escape[2]
        return f"\\N{{U+{code}}}" if code else escape[0]

    return _ESCAPE.sub(respell, text)


def _pcre_problem(text: str) -> str:
    if _CONTROL.search(text):
        return "verbs such as (*LIMIT_MATCH), and recursion of the whole pattern, are not supported"
    try:
        pcre2.compile(_spelled(text), pcre2.ASCII, jit=False)
    except pcre2.PatternError as error:
        return str(error)
    if len(text) > PCRE_LENGTH_MAX:
        return f"with syntax that only PCRE has, it may have {PCRE_LENGTH_MAX} characters at most"
    return ""


def _invalid(pattern: str, problem: str) -> PreconditionFailedError:
    shown = pattern if len(pattern) <= 200 else f"{pattern[:200]}..."
    return PreconditionFailedError(f"'{shown}' is not a valid regular expression: {problem}")
