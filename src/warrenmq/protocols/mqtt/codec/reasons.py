"""MQTT 5's reason codes, and the one table that turns the broker's errors into them."""

# Interpreted: errors are raised and derived by interpreted code.

from typing import Final

from warrenmq.core.broker.errors import (
    ConnectionForcedError,
    LoginRefusedError,
    NotAllowedError,
    ResourceError,
)
from warrenmq.core.errors import AccessRefusedError, BrokerError, UnavailableError

SUCCESS: Final = 0x00
NO_MATCHING_SUBSCRIBERS: Final = 0x10
NO_SUBSCRIPTION_EXISTED: Final = 0x11
# This and all above it are failures.
UNSPECIFIED: Final = 0x80
MALFORMED_PACKET: Final = 0x81
PROTOCOL_ERROR: Final = 0x82
IMPLEMENTATION_SPECIFIC: Final = 0x83
UNSUPPORTED_VERSION: Final = 0x84
CLIENT_ID_NOT_VALID: Final = 0x85
BAD_USER_OR_PASSWORD: Final = 0x86
NOT_AUTHORIZED: Final = 0x87
SERVER_UNAVAILABLE: Final = 0x88
SERVER_SHUTTING_DOWN: Final = 0x8B
BAD_AUTHENTICATION_METHOD: Final = 0x8C
KEEP_ALIVE_TIMEOUT: Final = 0x8D
SESSION_TAKEN_OVER: Final = 0x8E
TOPIC_FILTER_INVALID: Final = 0x8F
TOPIC_NAME_INVALID: Final = 0x90
PACKET_ID_NOT_FOUND: Final = 0x92
RECEIVE_MAXIMUM_EXCEEDED: Final = 0x93
TOPIC_ALIAS_INVALID: Final = 0x94
PACKET_TOO_LARGE: Final = 0x95
QUOTA_EXCEEDED: Final = 0x97
ADMINISTRATIVE_ACTION: Final = 0x98
MAXIMUM_CONNECT_TIME: Final = 0xA0

_CODES: Final[dict[type[BrokerError], int]] = {
    LoginRefusedError: BAD_USER_OR_PASSWORD,
    NotAllowedError: NOT_AUTHORIZED,
    AccessRefusedError: NOT_AUTHORIZED,
    ConnectionForcedError: ADMINISTRATIVE_ACTION,
    ResourceError: QUOTA_EXCEEDED,
    UnavailableError: SERVER_UNAVAILABLE,
}
# What CONNACK says before MQTT 5. Any other failure is 3, "server unavailable".
_RETURN_CODES: Final = {
    UNSUPPORTED_VERSION: 1,
    CLIENT_ID_NOT_VALID: 2,
    BAD_USER_OR_PASSWORD: 4,
    NOT_AUTHORIZED: 5,
    QUOTA_EXCEEDED: 5,
}


class MqttError(BrokerError):
    """A refusal that has a reason code of its own."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code


def malformed(text: str) -> MqttError:
    return MqttError(MALFORMED_PACKET, f"malformed packet: {text}")


def violation(text: str) -> MqttError:
    return MqttError(PROTOCOL_ERROR, f"protocol error: {text}")


def code_of(error: BrokerError) -> int:
    if isinstance(error, MqttError):
        return error.code
    codes = (code for kind, code in _CODES.items() if isinstance(error, kind))
    return next(codes, IMPLEMENTATION_SPECIFIC)


def return_code_of(code: int) -> int:
    return _RETURN_CODES.get(code, 3)
