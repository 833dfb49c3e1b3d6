"""The regular expressions of permissions and policies."""

import re
from typing import Final

from warrenmq.errors import PreconditionFailedError

_POSIX_CLASS: Final = re.compile(r"\[:\^?[a-z]+:\]")


def check_pattern(pattern: str) -> None:
    # RabbitMQ's engine has these. Python's would take one for something else, and match wrongly.
    if posix := _POSIX_CLASS.search(pattern):
        raise _invalid(pattern, f"POSIX classes such as {posix[0]} are not supported")
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise _invalid(pattern, str(error)) from None


def _invalid(pattern: str, problem: str) -> PreconditionFailedError:
    return PreconditionFailedError(f"'{pattern}' is not a valid regular expression: {problem}")
