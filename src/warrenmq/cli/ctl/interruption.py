"""Ctrl-C in a verb that works through many calls, and has to say how far it came."""

import signal
from contextlib import suppress
from typing import Final, Self

from warrenmq.cli.ctl.session import CtlSession, VerbError

INTERRUPTED: Final = 130


def interrupted(text: str) -> VerbError:
    return VerbError(INTERRUPTED, text)


class Interruption:
    """Within it the first Ctrl-C is only noted, so the call under way still gets its answer."""

    def __init__(self, ctl: CtlSession) -> None:
        self.is_asked = False
        self._ctl = ctl
        # A shell has its background jobs ignore the signal.
        self._is_heeded = signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def __enter__(self) -> Self:
        if self._is_heeded:
            signal.signal(signal.SIGINT, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_heeded:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _note(self, *_: object) -> None:
        self.is_asked = True
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # The signal may have come in the middle of another warning.
        with suppress(RuntimeError):
            self._ctl.warn("stopping once the node has answered. Ctrl-C again does not wait")
