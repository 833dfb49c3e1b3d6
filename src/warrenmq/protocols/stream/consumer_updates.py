"""The one request that a broker makes of a client: that a consumer be active, or no longer."""

# Interpreted: it is on no message's path.

from collections.abc import Callable
from typing import Final, NamedTuple

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.runtime import Runtime, Timer
from warrenmq.core.streams.starts import StreamStart
from warrenmq.protocols.stream import codes
from warrenmq.protocols.stream.delivering import ChunkSubscription
from warrenmq.protocols.stream.fields import CommandFields, frame, long
from warrenmq.protocols.stream.starts import AS_SUBSCRIBED, read_position, start_at

# RabbitMQ's. A whole group may be waiting, so a client that takes longer loses its connection.
ANSWER_MS: Final = 60_000


class _Question(NamedTuple):
    subscription: ChunkSubscription
    start: StreamStart
    done: Callable[[StreamStart], None]
    timer: Timer


class ConsumerUpdates:
    def __init__(self, runtime: Runtime, output: ClientOutput, drop: Callable[[str], None]) -> None:
        self._runtime = runtime
        self._output = output
        self._drop = drop
        self._last_correlation = 0
        self._unanswered: dict[int, _Question] = {}

    def ask(
        self,
        subscription: ChunkSubscription,
        start: StreamStart,
        is_active: bool,
        done: Callable[[StreamStart], None],
    ) -> None:
        """`start` is the subscription's own, for a client that names no other."""
        correlation = self._last_correlation = (self._last_correlation + 1) % 2**31
        timer = self._runtime.call_later(ANSWER_MS, self._time_out)
        self._unanswered[correlation] = _Question(subscription, start, done, timer)
        content = long(correlation) + bytes([subscription.number, is_active])
        self._output.answer(frame(codes.CONSUMER_UPDATE, content))

    def take_answer(self, fields: CommandFields) -> None:
        correlation, _code = fields.long(), fields.short()
        position = read_position(fields, AS_SUBSCRIBED)
        if question := self._unanswered.pop(correlation, None):
            question.timer.cancel()
            if position[0] == AS_SUBSCRIBED:
                question.done(question.start)
            else:
                question.done(start_at(position, question.subscription.properties))

    def forget(self, subscription: ChunkSubscription) -> None:
        for correlation, question in list(self._unanswered.items()):
            if question.subscription is subscription:
                self._unanswered.pop(correlation).timer.cancel()

    def _time_out(self) -> None:
        self._drop(f"it did not answer a consumer update within {ANSWER_MS // 1000} s")
