"""Heartbeats on a `ClientOutput`: ours to the client, and noticing that its own have stopped."""

# Interpreted: no message comes this way.

from collections.abc import Callable
from typing import Final

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.runtime import Runtime, Timer

# A socket that is not read shows that its peer has died only when it is written to.
PROBE_MS: Final = 1_000


class KeepAlive:
    """Counts ticks rather than time, so that a pause of our own is not blamed on the client."""

    def __init__(
        self,
        runtime: Runtime,
        output: ClientOutput,
        throttle: Throttle,
        heartbeat: bytes,
        bytes_received: Callable[[], int],
        on_silence: Callable[[], None],
        on_long_hold: Callable[[], None] = lambda: None,
    ) -> None:
        self._runtime = runtime
        self._output = output
        self._throttle = throttle
        self._heartbeat = heartbeat
        self._bytes_received = bytes_received
        self._on_silence = on_silence
        self._on_long_hold = on_long_hold
        self._timers: dict[str, Timer] = {}
        self._silent_ticks_max = 0
        self._is_running = False

    def start(self, send_tick_ms: int, listen_tick_ms: int, silent_ticks_max: int) -> None:
        """A heartbeat follows each tick in which nothing was sent. A tick of 0 ms never comes."""
        self._is_running = True
        self._silent_ticks_max = silent_ticks_max
        if send_tick_ms:
            self._beat(send_tick_ms, -1)
        if listen_tick_ms:
            self._listen(listen_tick_ms, -1, -1, 0)

    def stop(self) -> None:
        self._is_running = False
        while self._timers:
            self._timers.popitem()[1].cancel()

    def probe_while_held(self) -> None:
        if self._is_running and "probe" not in self._timers:
            hold = self._throttle.holds
            self._call_later("probe", PROBE_MS, lambda: self._probe(hold))

    def _beat(self, tick_ms: int, sent_before: int) -> None:
        if self._output.bytes_sent == sent_before:
            self._send()
        sent = self._output.bytes_sent
        self._call_later("beat", tick_ms, lambda: self._beat(tick_ms, sent))

    def _listen(self, tick_ms: int, received_before: int, sent_before: int, silent: int) -> None:
        received, sent = self._bytes_received(), self._output.bytes_sent
        # While we do not read, the client's silence is our own doing. Its reading stands in.
        is_excused = self._throttle.is_paused and (sent != sent_before or not self._output.stalled)
        silent = 0 if is_excused or received != received_before else silent + 1
        if silent >= self._silent_ticks_max:
            self._on_silence()
        else:
            self._call_later(
                "listen", tick_ms, lambda: self._listen(tick_ms, received, sent, silent)
            )

    def _probe(self, hold: int) -> None:
        del self._timers["probe"]
        if self._throttle.reasons != 0:
            if self._throttle.holds == hold:
                self._send()
                self._on_long_hold()
            self.probe_while_held()

    def _call_later(self, name: str, delay_ms: int, action: Callable[[], None]) -> None:
        # A write may have lost the socket, and so stopped all this.
        if self._is_running:
            self._timers[name] = self._runtime.call_later(delay_ms, action)

    def _send(self) -> None:
        if not self._output.is_behind():
            self._output.write(self._heartbeat)
            # By itself: older STOMP clients in browsers know it only as a whole WebSocket message.
            self._output.flush()
