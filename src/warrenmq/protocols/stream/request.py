"""One command of a client, from its frame to its response."""

# Interpreted: it is on no message's path.

from collections.abc import Callable
from typing import Any, Final

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.requester import pass_on, when_authorized
from warrenmq.core.broker.throttle import AUTHORIZING, Throttle
from warrenmq.core.errors import BrokerError
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.stream import codes
from warrenmq.protocols.stream.fields import CommandFields, frame, short

CommandHandler = Callable[["StreamRequest", CommandFields], None]

_EMPTY_LIST: Final = bytes(4)
# What follows the code in a refusal, since clients read each field whatever the code.
_AFTER_REFUSAL: Final = {
    codes.QUERY_SEQUENCE: bytes(8),
    codes.QUERY_OFFSET: bytes(8),
    codes.ROUTE: _EMPTY_LIST,
    codes.PARTITIONS: _EMPTY_LIST,
    codes.STREAM_STATS: _EMPTY_LIST,
}


class StreamRequest:
    """A `Requester`. As in RabbitMQ, the client's next command waits until this one is over."""

    def __init__(
        self,
        runtime: Runtime,
        output: ClientOutput,
        throttle: Throttle,
        key: int,
        on_refusal: Callable[[BrokerError], None],
    ) -> None:
        self._runtime = runtime
        self._output = output
        self._throttle = throttle
        self._key = key
        self._on_refusal = on_refusal
        # Empty for a command that has no response.
        self._correlation = b""
        self._is_over = False

    def run(self, handler: CommandHandler, content: bytes) -> None:
        """The handler starts again whenever a permission check has had to wait."""

        def attempt() -> None:
            fields = CommandFields(content)
            if self._key != codes.STORE_OFFSET:
                self._correlation = fields.take(4)
            handler(self, fields)

        self._step(lambda: when_authorized(self, attempt))
        if not self._is_over:
            self._throttle.hold(AUTHORIZING)

    def wait(
        self, then: Callable[[Any], None], on_error: Callable[[BrokerError], None] | None = None
    ) -> Callable[[Any], None]:
        def resume(answer: Any) -> None:
            if not self._is_over:
                self._step(lambda: pass_on(answer, then, on_error))

        return lambda answer: self._runtime.run(lambda: resume(answer))

    def succeed(self, content: bytes = b"") -> None:
        self.respond(short(codes.OK) + content)

    def refuse(self, error: BrokerError) -> None:
        if not self._is_over:
            self.respond(short(codes.code_for(error)) + _AFTER_REFUSAL.get(self._key, b""))
            self._on_refusal(error)

    def respond(self, content: bytes) -> None:
        if self._correlation:
            self._output.answer(frame(self._key | codes.RESPONSE, self._correlation + content))
        self._is_over = True
        self._throttle.release(AUTHORIZING)

    def _step(self, step: Callable[[], None]) -> None:
        try:
            step()
        except codes.BadFrameError as error:
            self._is_over = True
            self._on_refusal(error)
        except BrokerError as error:
            self.refuse(error)
