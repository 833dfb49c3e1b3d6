"""The one table that turns errors into reply codes, and says what each of them closes."""

from dataclasses import dataclass
from typing import Final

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
from warrenmq.protocols.amqp091.codec.errors import (
    ChannelError,
    CommandInvalidError,
    ConnectionForcedError,
    FrameError,
    LoginRefusedError,
    NotAllowedError,
    ResourceError,
    UnexpectedFrameError,
)


@dataclass(frozen=True)
class Reply:
    code: int
    name: str
    closes_connection: bool

    def text(self, error: BrokerError) -> bytes:
        """A short string: 255 bytes at most, and never half a character."""
        whole = f"{self.name} - {error}".encode("utf-8", "replace")
        if len(whole) <= 255:
            return whole
        return whole[:252].decode("utf-8", "ignore").encode() + b"..."


NO_ROUTE: Final = Reply(312, "NO_ROUTE", False)

_REPLIES: Final[dict[type, Reply]] = {
    AccessRefusedError: Reply(403, "ACCESS_REFUSED", False),
    NotFoundError: Reply(404, "NOT_FOUND", False),
    ResourceLockedError: Reply(405, "RESOURCE_LOCKED", False),
    PreconditionFailedError: Reply(406, "PRECONDITION_FAILED", False),
    AlreadyExistsError: Reply(406, "PRECONDITION_FAILED", False),
    # Only the channel, so that the connection's other work, which needs no change, goes on.
    UnavailableError: Reply(406, "PRECONDITION_FAILED", False),
    ConnectionForcedError: Reply(320, "CONNECTION_FORCED", True),
    LoginRefusedError: Reply(403, "ACCESS_REFUSED", True),
    FrameError: Reply(501, "FRAME_ERROR", True),
    CommandInvalidError: Reply(503, "COMMAND_INVALID", True),
    ChannelError: Reply(504, "CHANNEL_ERROR", True),
    UnexpectedFrameError: Reply(505, "UNEXPECTED_FRAME", True),
    ResourceError: Reply(506, "RESOURCE_ERROR", True),
    NotAllowedError: Reply(530, "NOT_ALLOWED", True),
    UnsupportedError: Reply(540, "NOT_IMPLEMENTED", True),
    BrokerError: Reply(541, "INTERNAL_ERROR", True),
}


def reply_for(error: BrokerError) -> Reply:
    return next(_REPLIES[kind] for kind in type(error).__mro__ if kind in _REPLIES)
