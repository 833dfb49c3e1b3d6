"""The one table that turns errors into reply codes, and says what each of them closes."""

from dataclasses import dataclass
from typing import Final

from warrenmq.core.broker.errors import (
    ConnectionForcedError,
    LoginRefusedError,
    NotAllowedError,
    ResourceError,
)
from warrenmq.core.errors import (
    AccessRefusedError,
    AlreadyExistsError,
    BrokerError,
    NotFoundError,
    PreconditionFailedError,
    ResourceLockedError,
    UnavailableError,
    UnsupportedError,
)
from warrenmq.core.message.scan import MalformedMessageError
from warrenmq.protocols.amqp091.codec.errors import (
    ChannelError,
    CommandInvalidError,
    FrameError,
    UnexpectedFrameError,
)


@dataclass(frozen=True)
class ReplyCode:
    code: int
    name: str
    closes_connection: bool

    def text(self, error: BrokerError) -> bytes:
        """A short string: 255 bytes at most, and never half a character."""
        whole = f"{self.name} - {error}".encode("utf-8", "replace")
        if len(whole) <= 255:
            return whole
        return whole[:252].decode("utf-8", "ignore").encode() + b"..."


NO_ROUTE: Final = ReplyCode(312, "NO_ROUTE", False)

_REPLIES: Final[dict[type, ReplyCode]] = {
    AccessRefusedError: ReplyCode(403, "ACCESS_REFUSED", False),
    NotFoundError: ReplyCode(404, "NOT_FOUND", False),
    ResourceLockedError: ReplyCode(405, "RESOURCE_LOCKED", False),
    PreconditionFailedError: ReplyCode(406, "PRECONDITION_FAILED", False),
    AlreadyExistsError: ReplyCode(406, "PRECONDITION_FAILED", False),
    # Only the channel, so that the connection's other work, which needs no change, goes on.
    UnavailableError: ReplyCode(406, "PRECONDITION_FAILED", False),
    ConnectionForcedError: ReplyCode(320, "CONNECTION_FORCED", True),
    LoginRefusedError: ReplyCode(403, "ACCESS_REFUSED", True),
    FrameError: ReplyCode(501, "FRAME_ERROR", True),
    MalformedMessageError: ReplyCode(501, "FRAME_ERROR", True),
    CommandInvalidError: ReplyCode(503, "COMMAND_INVALID", True),
    ChannelError: ReplyCode(504, "CHANNEL_ERROR", True),
    UnexpectedFrameError: ReplyCode(505, "UNEXPECTED_FRAME", True),
    ResourceError: ReplyCode(506, "RESOURCE_ERROR", True),
    NotAllowedError: ReplyCode(530, "NOT_ALLOWED", True),
    UnsupportedError: ReplyCode(540, "NOT_IMPLEMENTED", True),
    BrokerError: ReplyCode(541, "INTERNAL_ERROR", True),
}


def reply_for(error: BrokerError) -> ReplyCode:
    return next(_REPLIES[kind] for kind in type(error).__mro__ if kind in _REPLIES)
