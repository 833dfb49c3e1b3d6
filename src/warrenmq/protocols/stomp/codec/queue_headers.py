"""The headers that describe a queue or a consumer."""

# Interpreted: it is not on a message's path.

from base64 import urlsafe_b64encode
from hashlib import md5
from typing import Final, NamedTuple

from warrenmq.core.message.tables import Field, join_table, long_field
from warrenmq.protocols.stomp.codec.destinations import EXCHANGE, QUEUE, TOPIC
from warrenmq.protocols.stomp.codec.errors import StompError, shown
from warrenmq.protocols.stomp.codec.frames import Frame, number_in

SUBSCRIPTION_PREFIX: Final = "stomp-subscription-"

_TEXTS: Final = b"x-dead-letter-exchange x-dead-letter-routing-key x-max-age x-queue-type".split()
_NUMBERS: Final = b"""
    x-expires x-max-length x-max-length-bytes x-max-priority x-message-ttl
    x-stream-filter-size-bytes x-stream-max-segment-size-bytes
""".split()
_LONG_MAX: Final = 2**63 - 1
_ERLANG_STRING_MAX: Final = 0xFFFF


class WantedQueue(NamedTuple):
    durable: bool
    auto_delete: bool
    exclusive: bool
    arguments: bytes


def wanted_queue(frame: Frame, kind: str) -> WantedQueue:
    """For a destination of that kind. `persistent` is an older name for `durable`."""
    durable = kind == QUEUE
    arguments = []
    for name, value in frame.headers.items():
        if name in (b"durable", b"persistent"):
            durable = frame.flag(name, durable)
        elif name in _TEXTS:
            arguments.append((name, Field("S", value.strip(b" "))))
        elif name in _NUMBERS:
            arguments.append((name, long_field(number_in(name, value, -_LONG_MAX, _LONG_MAX))))
    return WantedQueue(
        durable,
        frame.flag(b"auto-delete", kind != QUEUE or not durable),
        frame.flag(b"exclusive", kind == EXCHANGE or (kind != TOPIC and not durable)),
        join_table(arguments),
    )


def is_durable(frame: Frame) -> bool:
    return frame.flag(b"durable", False) or frame.flag(b"persistent", False)


def durable_queue_name(pattern: bytes, subscription_id: bytes) -> str:
    """RabbitMQ's, so that a subscription whose queue was moved here finds it again.

    That is a digest of the pair in Erlang's external format.
    """
    pair = b"\x83h\x02" + _erlang_string(pattern) + _erlang_string(subscription_id)
    digest = urlsafe_b64encode(md5(pair, usedforsecurity=False).digest())
    return SUBSCRIPTION_PREFIX + digest.decode().rstrip("=")


def consumer_arguments(frame: Frame) -> dict[str, Field]:
    arguments: dict[str, Field] = {}
    if (offset := frame.headers.get(b"x-stream-offset")) is not None:
        arguments["x-stream-offset"] = _stream_offset(offset)
    if (values := frame.headers.get(b"x-stream-filter")) is not None:
        items = (Field("S", value).encode() for value in values.split(b","))
        arguments["x-stream-filter"] = Field("A", b"".join(items))
    if b"x-stream-match-unfiltered" in frame.headers:
        matches = frame.flag(b"x-stream-match-unfiltered", False)
        arguments["x-stream-match-unfiltered"] = Field("t", bytes([matches]))
    if (priority := frame.number(b"x-priority", -(2**31), 2**31 - 1)) is not None:
        arguments["x-priority"] = long_field(priority)
    return arguments


def _stream_offset(value: bytes) -> Field:
    if value in (b"first", b"last", b"next"):
        return Field("S", value)
    kind, _, number = value.partition(b"=")
    if kind not in (b"offset", b"timestamp"):
        # RabbitMQ would start at the end, and so skip what the client has asked for.
        raise StompError(
            "Invalid header",
            "'x-stream-offset' must be first, last, next, offset=N or timestamp=SECONDS, "
            f"not '{shown(value)}'.\n",
        )
    field = long_field(number_in(kind, number, 0, _LONG_MAX))
    return field if kind == b"offset" else Field("T", field.data)


def _erlang_string(text: bytes) -> bytes:
    if len(text) > _ERLANG_STRING_MAX:
        raise StompError("Invalid header", f"'{shown(text)}' is too long.\n")
    return b"k" + len(text).to_bytes(2) + text if text else b"j"
