"""How long a queue's messages have been in it, as its leader tells."""

from typing import final

from warrenmq.core.log.messages.index import NO_ID
from warrenmq.core.log.writer import LogWriter
from warrenmq.core.runtime import Clock


@final
class MessageAges:
    def __init__(self, writer: LogWriter, clock: Clock) -> None:
        self._writer = writer
        self._clock = clock
        self._led_since_ms = clock.wall_ms()

    def oldest_ms(self) -> int | None:
        """Of all that the queue holds, ready or not. None if it is empty."""
        message_id = self._writer.oldest_id()
        return None if message_id == NO_ID else self.of(message_id)

    def of(self, message_id: int) -> int:
        arrived_ms = self._writer.log.arrivals.time_of(message_id)
        is_inherited = message_id < self._writer.first_id
        if arrived_ms is None or (is_inherited and arrived_ms > self._led_since_ms):
            arrived_ms = self._led_since_ms
        return max(0, self._clock.wall_ms() - arrived_ms)
