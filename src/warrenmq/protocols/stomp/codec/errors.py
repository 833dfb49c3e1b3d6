"""STOMP's own errors, and the ERROR frame for any error."""

# Interpreted: it derives from interpreted errors.

from warrenmq.core.errors import BrokerError
from warrenmq.core.message.tables import encode_text
from warrenmq.protocols.amqp091.codec.replies import reply_for


class StompError(BrokerError):
    """A frame that is refused. As in RabbitMQ, its connection goes on."""

    def __init__(self, title: str, detail: str) -> None:
        super().__init__(detail)
        self.title = title


class FatalStompError(StompError):
    """A frame after which the connection cannot go on."""


def malformed(detail: str) -> FatalStompError:
    return FatalStompError("Malformed frame", detail)


def is_fatal(error: BrokerError) -> bool:
    return isinstance(error, FatalStompError) or not isinstance(error, StompError)


def title_and_detail(error: BrokerError) -> tuple[bytes, bytes]:
    """The broker's errors have the names of AMQP 0-9-1's reply codes."""
    if isinstance(error, StompError):
        return error.title.encode(), encode_text(str(error))
    reply = reply_for(error)
    return reply.name.lower().encode(), reply.text(error)


def shown(value: bytes) -> str:
    """A client's text, short enough for an error."""
    return value[:300].decode(errors="replace")
