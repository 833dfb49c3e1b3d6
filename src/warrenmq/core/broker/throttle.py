"""When a connection's socket is read, and when the client is left to wait."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.sockets import Socket
from warrenmq.core.runtime import Runtime, ignore

# The reasons not to read, as bits.
# A queue that it publishes to has too much unconfirmed.
CONGESTED: Final = 1
# Too many of its requests wait behind others that wait on the cluster.
HOLDING: Final = 2
# It published during an alarm.
BLOCKED: Final = 4
# It keeps asking for answers, and does not read them.
UNREAD: Final = 8
# The node has no room for the body that it has announced, or for more of its transaction.
NO_ROOM: Final = 16
# Its publishes to many queues are still being handed over.
FANNING_OUT: Final = 32
# It has had its share of this turn.
TURN_SPENT: Final = 64
# An authentication backend has yet to answer about it.
AUTHORIZING: Final = 128

_HALTING: Final = BLOCKED | UNREAD | NO_ROOM | FANNING_OUT | TURN_SPENT | AUTHORIZING


@final
class Throttle:
    """Pauses a socket's reading for as long as there is any reason to."""

    def __init__(
        self,
        runtime: Runtime,
        socket: Socket,
        on_hold: Callable[[], None],
        on_resume: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._socket = socket
        self._lifted = False
        self.reasons: i64 = 0
        # Whether even the bytes that have already been read must wait.
        self.halted = False
        # Whether the socket is read despite a reason, only to learn if the client is still there.
        self.is_listening = False
        self.is_paused = False
        # How many times it has begun to hold the client.
        self.holds: i64 = 0
        self._on_hold = on_hold
        self._on_resume = on_resume

    def hold(self, reason: i64) -> None:
        if self._lifted:
            return
        if self.reasons == 0:
            self.holds += 1
            self._on_hold()
        self._set(self.reasons | reason, self.is_listening)

    def release(self, reason: i64) -> None:
        if self.reasons & reason != 0:
            self._set(self.reasons & ~reason, self.is_listening)

    def skip_turn(self) -> None:
        self.hold(TURN_SPENT)
        self._runtime.defer_write(lambda: self.release(TURN_SPENT))

    def set_listening(self, listening: bool) -> None:
        self._set(self.reasons, listening)

    def lift(self) -> None:
        """Read from now on, whatever happens: a closing connection must hear the reply."""
        self.release(self.reasons)
        self._lifted = True

    def detach(self) -> None:
        """The socket is gone."""
        self._lifted = True
        self.reasons = 0
        self.halted = self.is_listening = self.is_paused = False
        self._on_resume = ignore

    def _set(self, reasons: i64, listening: bool) -> None:
        was_halted, was_paused = self.halted, self.is_paused
        self.reasons = reasons
        self.is_listening = listening and reasons != 0
        self.halted = self.is_listening or reasons & _HALTING != 0
        self.is_paused = reasons != 0 and not self.is_listening
        if self.is_paused and not was_paused:
            self._socket.pause_reading()
        elif was_paused and not self.is_paused:
            self._socket.resume_reading()
        if was_halted and not self.halted:
            self._runtime.defer(self._on_resume)
