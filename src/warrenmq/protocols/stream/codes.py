"""The protocol's commands and response codes, and which code stands for which error."""

# Interpreted: constants, and errors.

from typing import Final

from warrenmq.core.broker.errors import NotAllowedError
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

DECLARE_PUBLISHER: Final = 0x01
PUBLISH: Final = 0x02
PUBLISH_CONFIRM: Final = 0x03
PUBLISH_ERROR: Final = 0x04
QUERY_SEQUENCE: Final = 0x05
DELETE_PUBLISHER: Final = 0x06
SUBSCRIBE: Final = 0x07
DELIVER: Final = 0x08
CREDIT: Final = 0x09
STORE_OFFSET: Final = 0x0A
QUERY_OFFSET: Final = 0x0B
UNSUBSCRIBE: Final = 0x0C
CREATE: Final = 0x0D
DELETE: Final = 0x0E
METADATA: Final = 0x0F
METADATA_UPDATE: Final = 0x10
PEER_PROPERTIES: Final = 0x11
SASL_HANDSHAKE: Final = 0x12
SASL_AUTHENTICATE: Final = 0x13
TUNE: Final = 0x14
OPEN: Final = 0x15
CLOSE: Final = 0x16
HEARTBEAT: Final = 0x17
ROUTE: Final = 0x18
PARTITIONS: Final = 0x19
CONSUMER_UPDATE: Final = 0x1A
COMMAND_VERSIONS: Final = 0x1B
STREAM_STATS: Final = 0x1C
CREATE_SUPER_STREAM: Final = 0x1D
DELETE_SUPER_STREAM: Final = 0x1E
# Set in the key of a response.
RESPONSE: Final = 0x8000

OK: Final = 0x01
STREAM_DOES_NOT_EXIST: Final = 0x02
SUBSCRIPTION_ID_ALREADY_EXISTS: Final = 0x03
SUBSCRIPTION_ID_DOES_NOT_EXIST: Final = 0x04
STREAM_ALREADY_EXISTS: Final = 0x05
STREAM_NOT_AVAILABLE: Final = 0x06
SASL_MECHANISM_NOT_SUPPORTED: Final = 0x07
AUTHENTICATION_FAILURE: Final = 0x08
SASL_ERROR: Final = 0x09
SASL_AUTHENTICATION_FAILURE_LOOPBACK: Final = 0x0B
VHOST_ACCESS_FAILURE: Final = 0x0C
UNKNOWN_FRAME: Final = 0x0D
FRAME_TOO_LARGE: Final = 0x0E
INTERNAL_ERROR: Final = 0x0F
ACCESS_REFUSED: Final = 0x10
PRECONDITION_FAILED: Final = 0x11
PUBLISHER_DOES_NOT_EXIST: Final = 0x12
NO_OFFSET: Final = 0x13
SASL_CANNOT_CHANGE_MECHANISM: Final = 0x14
SASL_CANNOT_CHANGE_USERNAME: Final = 0x15


class CommandRefusedError(BrokerError):
    """A refusal with a code that only this protocol has. The text is for the log."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code


class BadFrameError(BrokerError):
    """A frame that cannot be understood. It ends the connection."""

    def __init__(self, text: str, code: int = UNKNOWN_FRAME) -> None:
        super().__init__(text)
        self.code = code


_CODES: Final[dict[type, int]] = {
    AccessRefusedError: ACCESS_REFUSED,
    AlreadyExistsError: STREAM_ALREADY_EXISTS,
    NotAllowedError: VHOST_ACCESS_FAILURE,
    NotFoundError: STREAM_DOES_NOT_EXIST,
    PreconditionFailedError: PRECONDITION_FAILED,
    ResourceLockedError: PRECONDITION_FAILED,
    UnavailableError: STREAM_NOT_AVAILABLE,
    UnsupportedError: PRECONDITION_FAILED,
}


def code_for(error: BrokerError) -> int:
    if isinstance(error, CommandRefusedError):
        return error.code
    return next((_CODES[kind] for kind in type(error).__mro__ if kind in _CODES), INTERNAL_ERROR)
