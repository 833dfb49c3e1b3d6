"""When a connection's socket is read, and when the client is left to wait."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.clients.sockets import Socket
from warrenmq.runtime import Runtime

# The reasons not to read, as bits.
# A queue that it publishes to has too much unconfirmed.
CONGESTED: Final = 1
# Too many of its frames wait behind methods that wait on the cluster.
HOLDING: Final = 2
# It published during an alarm.
BLOCKED: Final = 4
# It keeps asking for answers, and does not read them.
UNREAD: Final = 8


@final
class Throttle:
    def __init__(self, runtime: Runtime, socket: Socket) -> None:
        self._runtime = runtime
        self._socket = socket
        self._lifted = False
        self.reasons: i64 = 0
        # Whether even the frames that have already been read must wait.
        self.halted = False
        self.on_resume: Callable[[], None] | None = None

    def hold(self, reason: i64) -> None:
        if self._lifted:
            return
        if self.reasons == 0:
            self._socket.pause_reading()
        self._set(self.reasons | reason)

    def release(self, reason: i64) -> None:
        if self.reasons & reason == 0:
            return
        was_halted = self.halted
        self._set(self.reasons & ~reason)
        if self.reasons == 0:
            self._socket.resume_reading()
        if was_halted and not self.halted and self.on_resume is not None:
            self._runtime.defer(self.on_resume)

    def lift(self) -> None:
        """Read from now on, whatever happens: a closing connection must hear close-ok."""
        self.release(self.reasons)
        self._lifted = True

    def detach(self) -> None:
        """The socket is gone."""
        self._lifted = True
        self._set(0)
        self.on_resume = None

    def _set(self, reasons: i64) -> None:
        self.reasons = reasons
        self.halted = reasons & (BLOCKED | UNREAD) != 0
