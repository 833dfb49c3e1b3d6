"""The messages of the cluster port's own protocol.

A connection is either one call (`CallRequest`, then `CallReply` or `CallFailure`), or a link
(`Hello` each way, then `Accept`). Either may be answered with a `Refusal`.
"""

from typing import Final

import msgspec
from msgspec import Struct

from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.errors import OutcomeUnknownError, error_named
from warrenmq.core.framing import ProtocolError
from warrenmq.server.links.errors import UnreachableError
from warrenmq.server.links.names import Address

# Release 0.1.0 refuses any other, so what has changed since is told by feature levels.
PROTOCOL_VERSION: Final = 1
# The topic of these messages. On a link, its empty payload is the heartbeat.
OWN_TOPIC: Final = 0


class CallRequest(Struct, tag="Request"):
    protocol: int
    node: str
    verb: str
    payload: bytes


class CallReply(Struct, tag="Reply"):
    payload: bytes


class CallFailure(Struct, tag="Failure"):
    kind: str
    text: str


class Identity(Struct, frozen=True):
    cluster_id: str
    name: str
    node_id: str


class Hello(Struct, tag="Hello"):
    protocol: int
    sender: Identity
    boot: int
    receiver: Identity
    # The highest feature level that the sender supports.
    level: int = LEVEL_0_1
    # Whether the sender leaves it to the operator to raise the cluster's level.
    holds_level: bool = False


class Accept(Struct, tag="Accept"):
    pass


class Refusal(Struct, tag="Refusal"):
    reason: str
    # The broker that was asked for does not run at this address.
    gone: bool = False


class LinkRequest(Struct, tag="LinkRequest"):
    """A call on a standing link, in `Topic.ADMIN`."""

    id: int
    verb: str
    payload: bytes


class LinkAnswer(Struct, tag="LinkAnswer"):
    id: int
    result: CallReply | CallFailure


Message = CallRequest | CallReply | CallFailure | Hello | Accept | Refusal


def encode(message: Message) -> bytes:
    return msgspec.msgpack.encode(message)


def decode(payload: bytes) -> Message:
    try:
        message: Message = msgspec.msgpack.decode(payload, type=Message)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ProtocolError(f"unreadable message: {error}") from error
    return message


def version_refusal(name: str, protocol: int) -> Refusal:
    return Refusal(f"{name} speaks cluster protocol {PROTOCOL_VERSION}, not {protocol}")


def result_of(answer: Message, address: Address) -> bytes:
    """What a call returns or raises, given its answer."""
    match answer:
        case CallReply(payload):
            return payload
        case CallFailure(kind, text):
            raise error_named(kind, text)
        case Refusal(reason, gone):
            raise UnreachableError(f"cannot reach {address}: {reason}", gone=gone)
    raise OutcomeUnknownError(f"{address} gave an answer that makes no sense")
