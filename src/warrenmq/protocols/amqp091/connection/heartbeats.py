"""Heartbeats: ours to the client, and noticing that the client's have stopped."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.runtime import Runtime, Timer
from warrenmq.protocols.amqp091.connection.outbox import Outbox

# Two whole intervals, in ticks of half an interval. Ticks are counted rather than time, so that
# a pause of our own is not blamed on the client.
SILENT_TICKS_MAX: Final = 4
# A socket that is not read shows that its peer has died only when it is written to.
PROBE_MS: Final = 1_000


@final
class Heartbeats:
    def __init__(
        self,
        runtime: Runtime,
        outbox: Outbox,
        throttle: Throttle,
        on_silence: Callable[[], None],
        on_long_hold: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._on_long_hold = on_long_hold
        self._probed_hold: i64 = 0
        self._outbox = outbox
        self._throttle = throttle
        self._on_silence = on_silence
        self._is_started = False
        self._tick_ms = 0
        self._sent_at_last_tick: i64 = 0
        self._tick_timer: Timer | None = None
        self._probe_timer: Timer | None = None
        # Set to 0 by any bytes from the client.
        self.silent_ticks: i64 = 0

    def start(self, interval_s: int) -> None:
        self._is_started = True
        self._tick_ms = interval_s * 500
        if interval_s != 0:
            self._tick_timer = self._runtime.call_later(self._tick_ms, self._tick)

    def probe_while_held(self) -> None:
        # A client in its handshake expects no heartbeat, and has a timeout.
        if self._probe_timer is None and self._is_started:
            self._probed_hold = self._throttle.holds
            self._probe_timer = self._runtime.call_later(PROBE_MS, self._probe)

    def stop(self) -> None:
        for timer in (self._tick_timer, self._probe_timer):
            if timer is not None:
                timer.cancel()
        self._tick_timer = self._probe_timer = None

    def _tick(self) -> None:
        outbox = self._outbox
        has_sent = outbox.bytes_sent != self._sent_at_last_tick
        # While we do not read, the client's silence is our own doing. Its reading stands in.
        is_excused = self._throttle.is_paused and (has_sent or not outbox.stalled)
        self.silent_ticks = 0 if is_excused else self.silent_ticks + 1
        if self.silent_ticks > SILENT_TICKS_MAX:
            self._on_silence()
            return
        if not has_sent:
            outbox.heartbeat()
        self._sent_at_last_tick = outbox.bytes_sent
        self._tick_timer = self._runtime.call_later(self._tick_ms, self._tick)

    def _probe(self) -> None:
        self._probe_timer = None
        if self._throttle.reasons == 0:
            return
        if self._throttle.holds == self._probed_hold:
            self._outbox.heartbeat()
            self._on_long_hold()
        self.probe_while_held()
