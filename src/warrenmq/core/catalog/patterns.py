"""The regular expressions of policies, permissions and listings, matched within a limit.

Every node must give the same answer, so the limit is PCRE2's count of steps and never time. That
count depends on the library's version, which is pinned, and on the JIT, which is off.

A pattern that release 0.1.0 took means what it meant to Python. Any other is PCRE2's own. So the
text alone decides, and no record has to say which dialect it is in.
"""

import logging
import re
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

_POSIX_CLASS: Final = re.compile(r"\[:\^?[a-z]+:\]")
# These would lift the limit, or act on the search that is put around the pattern.
_CONTROL: Final = re.compile(r"\(\*[A-Z:]|\(\?(?:R|0+)\)|\\g[<']0+[>']")
_SURROGATE: Final = re.compile("[\ud800-\udfff]")

log = logging.getLogger(__name__)


class Pattern:
    """A compiled pattern. One with a `problem` matches nothing."""

    def __init__(self, text: str, ignore_case: bool) -> None:
        self.text = text
        self.problem = ""
        # Text that every name that matches contains, for ruling most names out cheaply.
        self.required = ""
        self._by_limit: dict[int, Any] = {}
        self._was_reported = False
        text = _SURROGATE.sub("\ufffd", text)
        translation = None if _POSIX_CLASS.search(text) else translate(text, ignore_case)
        self.is_python = translation is not None
        if translation is not None:
            source, is_anchored, self.required = translation
        else:
            # The ending closes a `\Q` or a comment that the pattern left open.
            source, is_anchored = f"(?{'i' * ignore_case}:{text}\\E(?x)\n)", False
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
            compiled = self._by_limit[steps] = pcre2.compile(settings + self._source, jit=False)
        return compiled


@lru_cache(_COMPILED_MAX)
def compile_pattern(text: str) -> Pattern:
    """For a pattern that is stored. It never raises."""
    return Pattern(text, ignore_case=False)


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


def _pcre_problem(text: str) -> str:
    if _CONTROL.search(text):
        return "verbs such as (*LIMIT_MATCH), and recursion of the whole pattern, are not supported"
    try:
        pcre2.compile(text, jit=False)
    except pcre2.PatternError as error:
        return str(error)
    if len(text) > PCRE_LENGTH_MAX:
        return f"with syntax that only PCRE has, it may have {PCRE_LENGTH_MAX} characters at most"
    return ""


def _invalid(pattern: str, problem: str) -> PreconditionFailedError:
    shown = pattern if len(pattern) <= 200 else f"{pattern[:200]}..."
    return PreconditionFailedError(f"'{shown}' is not a valid regular expression: {problem}")
