"""AMQP 1.0's error conditions, and the one table of those that the broker's refusals have."""

# Interpreted: interpreted code raises these.

from typing import Final

from warrenmq.core.broker.errors import (
    ConnectionForcedError,
    LoginRefusedError,
    NotAllowedError,
    ResourceError,
)
from warrenmq.core.errors import (
    AccessRefusedError,
    BrokerError,
    NotFoundError,
    PreconditionFailedError,
    ResourceLockedError,
    UnsupportedError,
)
from warrenmq.core.message.amqp10.values import Described, symbol, uint
from warrenmq.core.message.amqp10.writing import composite
from warrenmq.protocols.amqp10.codec import frames

# What an error ends.
LINK: Final = 0
SESSION: Final = 1
CONNECTION: Final = 2

INTERNAL_ERROR: Final = "amqp:internal-error"
NOT_FOUND: Final = "amqp:not-found"
UNAUTHORIZED_ACCESS: Final = "amqp:unauthorized-access"
DECODE_ERROR: Final = "amqp:decode-error"
RESOURCE_LIMIT_EXCEEDED: Final = "amqp:resource-limit-exceeded"
NOT_ALLOWED: Final = "amqp:not-allowed"
INVALID_FIELD: Final = "amqp:invalid-field"
NOT_IMPLEMENTED: Final = "amqp:not-implemented"
RESOURCE_LOCKED: Final = "amqp:resource-locked"
PRECONDITION_FAILED: Final = "amqp:precondition-failed"
RESOURCE_DELETED: Final = "amqp:resource-deleted"
ILLEGAL_STATE: Final = "amqp:illegal-state"
FRAME_SIZE_TOO_SMALL: Final = "amqp:frame-size-too-small"
FRAMING_ERROR: Final = "amqp:connection:framing-error"
WINDOW_VIOLATION: Final = "amqp:session:window-violation"
HANDLE_IN_USE: Final = "amqp:session:handle-in-use"
UNATTACHED_HANDLE: Final = "amqp:session:unattached-handle"
TRANSFER_LIMIT_EXCEEDED: Final = "amqp:link:transfer-limit-exceeded"
MESSAGE_SIZE_EXCEEDED: Final = "amqp:link:message-size-exceeded"

_ERROR: Final = 0x1D
# With the rest of a detach, this fits the smallest frame that a client may ask for.
_DESCRIPTION_MAX_BYTES: Final = 360


class ConditionError(BrokerError):
    """A refusal in the terms of AMQP 1.0."""

    def __init__(self, scope: int, condition: str, text: str, info: object = None) -> None:
        super().__init__(text)
        self.scope = scope
        self.condition = condition
        self.info = info

    def as_value(self) -> Described:
        text = str(self).encode(errors="replace")[:_DESCRIPTION_MAX_BYTES].decode(errors="ignore")
        return composite(_ERROR, [symbol(self.condition), text, self.info])

    def as_rejection(self, delivery_id: int) -> Described:
        rejected = composite(frames.REJECTED, [self.as_value()])
        return composite(frames.DISPOSITION, [True, uint(delivery_id), None, True, rejected])


_REFUSALS: Final[dict[type[BrokerError], tuple[int, str]]] = {
    NotFoundError: (LINK, NOT_FOUND),
    # As in RabbitMQ, a missing permission ends the whole session.
    AccessRefusedError: (SESSION, UNAUTHORIZED_ACCESS),
    ResourceLockedError: (LINK, RESOURCE_LOCKED),
    PreconditionFailedError: (LINK, PRECONDITION_FAILED),
    UnsupportedError: (LINK, NOT_IMPLEMENTED),
    LoginRefusedError: (CONNECTION, UNAUTHORIZED_ACCESS),
    NotAllowedError: (CONNECTION, RESOURCE_LIMIT_EXCEEDED),
    # As in RabbitMQ, whose client does not recover from amqp:connection:forced.
    ConnectionForcedError: (CONNECTION, INTERNAL_ERROR),
    ResourceError: (CONNECTION, RESOURCE_LIMIT_EXCEEDED),
}


def as_protocol_error(error: BrokerError) -> ConditionError:
    if isinstance(error, ConditionError):
        return error
    known = (_REFUSALS[kind] for kind in type(error).__mro__ if kind in _REFUSALS)
    scope, condition = next(known, (LINK, INTERNAL_ERROR))
    return ConditionError(scope, condition, str(error))


def malformed_frame(error: ValueError) -> ConditionError:
    return ConditionError(CONNECTION, DECODE_ERROR, f"a frame is malformed: {error}")


def too_large(size: int, limit: int) -> ConditionError:
    text = f"message size ({size} bytes) > maximum message size ({limit} bytes)"
    return ConditionError(SESSION, MESSAGE_SIZE_EXCEEDED, text)
