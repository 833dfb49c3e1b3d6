"""Heartbeats: ours to the client, and noticing that the client's have stopped."""

# Interpreted: it is on no message's path.

from collections.abc import Callable
from typing import Final

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.runtime import Runtime, Timer
from warrenmq.protocols.stream.codes import HEARTBEAT
from warrenmq.protocols.stream.fields import frame

# Two whole intervals, in ticks of half an interval. Ticks are counted rather than time, so that
# a pause of our own is not blamed on the client.
_SILENT_TICKS_MAX: Final = 4
_INTERVAL_MAX_S: Final = 0xFFFF


class StreamHeartbeats:
    def __init__(
        self,
        runtime: Runtime,
        output: ClientOutput,
        throttle: Throttle,
        drop: Callable[[str], None],
    ) -> None:
        self._runtime = runtime
        self._output = output
        self._throttle = throttle
        self._drop = drop
        self._interval_s = 0
        self._sent_at_last_tick = 0
        self._timer: Timer | None = None
        # Set to 0 by any bytes from the client.
        self.silent_ticks = 0

    def start(self, interval_s: int) -> None:
        self._interval_s = min(interval_s, _INTERVAL_MAX_S)
        if interval_s != 0:
            self._wait()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _wait(self) -> None:
        self._sent_at_last_tick = self._output.bytes_sent
        self._timer = self._runtime.call_later(self._interval_s * 500, self._tick)

    def _tick(self) -> None:
        output = self._output
        has_sent = output.bytes_sent != self._sent_at_last_tick
        # While we do not read, the client's silence is our own doing. Its reading stands in.
        is_excused = self._throttle.is_paused and (has_sent or not output.stalled)
        self.silent_ticks = 0 if is_excused else self.silent_ticks + 1
        if self.silent_ticks > _SILENT_TICKS_MAX:
            self._drop(f"missed heartbeats from client, timeout: {self._interval_s}s")
            return
        if not has_sent and not output.is_behind():
            output.write(frame(HEARTBEAT))
            output.flush()
        self._wait()
