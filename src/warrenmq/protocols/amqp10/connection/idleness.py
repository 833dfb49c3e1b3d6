"""Idle time-outs: empty frames to the client, and noticing that the client has gone silent."""

# Interpreted: no message comes this way.

from collections.abc import Callable
from typing import Final

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.runtime import Runtime, Timer
from warrenmq.protocols.amqp10.codec.frames import EMPTY_FRAME

# A socket that is not read shows that its peer has died only when it is written to.
PROBE_MS: Final = 1_000
# Ticks are counted rather than time, so that a pause of our own is not blamed on the client.
_TICKS_PER_TIMEOUT: Final = 4


class IdleTimers:
    def __init__(
        self,
        runtime: Runtime,
        output: ClientOutput,
        throttle: Throttle,
        bytes_received: Callable[[], int],
        on_silence: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._output = output
        self._throttle = throttle
        self._bytes_received = bytes_received
        self._on_silence = on_silence
        self._timers: dict[str, Timer] = {}
        self._is_started = False
        self._silent_ticks = 0
        self._received = self._sent = self._sent_at_listen = 0

    def start(self, own_timeout_ms: int, client_timeout_ms: int) -> None:
        self._is_started = True
        if own_timeout_ms:
            self._repeat("listen", own_timeout_ms // _TICKS_PER_TIMEOUT, self._listen)
        if client_timeout_ms:
            self._repeat("speak", client_timeout_ms // _TICKS_PER_TIMEOUT, self._speak)

    def probe_while_held(self) -> None:
        if self._is_started and "probe" not in self._timers:
            self._repeat("probe", PROBE_MS, self._probe)

    def stop(self) -> None:
        self._is_started = False
        while self._timers:
            self._timers.popitem()[1].cancel()

    def _repeat(self, name: str, every_ms: int, action: Callable[[], bool]) -> None:
        """For as long as `action` returns true."""

        def tick() -> None:
            del self._timers[name]
            if action() and self._is_started:
                self._repeat(name, every_ms, action)

        self._timers[name] = self._runtime.call_later(every_ms, tick)

    def _listen(self) -> bool:
        output, received = self._output, self._bytes_received()
        # While we do not read, the client's silence is our own doing. Its reading stands in.
        is_reading = output.bytes_sent != self._sent_at_listen or not output.stalled
        is_alive = received != self._received or (self._throttle.is_paused and is_reading)
        self._received, self._sent_at_listen = received, output.bytes_sent
        self._silent_ticks = 0 if is_alive else self._silent_ticks + 1
        if self._silent_ticks > _TICKS_PER_TIMEOUT:
            self._on_silence()
        return True

    def _speak(self) -> bool:
        if self._output.bytes_sent == self._sent:
            self._send_empty_frame()
        self._sent = self._output.bytes_sent
        return True

    def _probe(self) -> bool:
        if self._throttle.reasons:
            self._send_empty_frame()
        return self._throttle.reasons != 0

    def _send_empty_frame(self) -> None:
        if not self._output.is_behind():
            self._output.write(EMPTY_FRAME)
            self._output.flush()
