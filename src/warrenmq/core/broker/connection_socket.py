"""The steps by which a connection loses or gives up its socket, whatever its protocol."""

from collections.abc import Callable
from typing import Final, final

from warrenmq.core.broker.sockets import Socket
from warrenmq.core.runtime import Runtime, Timer

# How long the client has to read what is still unsent at the end.
LINGER_MS: Final = 30_000
# All that a client is told of a bug.
SEE_LOG: Final = "see the broker's log"


@final
class ConnectionSocket:
    """A connection's socket for as long as it is there, and the one deadline that runs on it."""

    def __init__(self, runtime: Runtime, socket: Socket, on_lost: Callable[[str], None]) -> None:
        """`on_lost` is called once, with the reason, whichever side has ended it."""
        self._runtime = runtime
        self._socket: Socket | None = socket
        self._on_lost = on_lost
        self._timer: Timer | None = None
        self._is_faulty = False

    def is_there(self) -> bool:
        return self._socket is not None

    def lost(self, reason: str) -> None:
        if self._socket is not None:
            self._socket = None
            self._runtime.run(lambda: self._on_lost(reason))

    def drop(self, reason: str) -> None:
        """Close it without a word."""
        socket = self._socket
        self.lost(reason)
        if socket is not None:
            socket.abort()

    def set_deadline(self, delay_ms: int, action: Callable[[], None]) -> None:
        self.clear_deadline()
        self._timer = self._runtime.call_later(delay_ms, action)

    def clear_deadline(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def linger(self) -> None:
        """Limit the wait for the client to read the last of the output, which is being closed."""
        self.set_deadline(LINGER_MS, lambda: self.drop("it did not read the last of its data"))

    def close_after_fault(
        self, close: Callable[[], None], patience_ms: int, end: Callable[[], None]
    ) -> None:
        """For a bug in the connection's work, perhaps called from a queue, which must go on first.

        The fault may have broken `close` too, or be met in it again. So `end` follows in any case.
        """

        def give_up() -> None:
            self.drop(SEE_LOG)
            end()

        if not self._is_faulty:
            self._is_faulty = True
            self._runtime.call_later(patience_ms, give_up)
            self._runtime.defer(close)
