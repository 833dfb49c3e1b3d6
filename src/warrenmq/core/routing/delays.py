"""The `x-delay` header, which an `x-delayed-message` exchange acts on."""

import math
from dataclasses import dataclass
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.message.properties import headers_of, with_headers
from warrenmq.core.message.scan import EXPIRATION_MAX_MS
from warrenmq.core.message.tables import Field, encode_table, find_field, long_field, split_array

_HEADER: Final = b"x-delay"


@final
@dataclass(eq=False)
class Retry:
    """The history of a message that was due, and that one of its queues could not take."""

    queue_id: int
    wait_ms: int
    may_repeat: bool
    # The one that it had before.
    history: bytes

    def encode(self) -> bytes:
        return encode_table({"retry": [self.queue_id, self.wait_ms, self.may_repeat, self.history]})


def read_retry(history: bytes) -> Retry | None:
    field = find_field(history, b"retry")
    if field is None:
        return None
    queue_id, wait_ms, may_repeat, before = split_array(field.data)
    return Retry(queue_id.integer(), wait_ms.integer(), may_repeat.value() is True, before.data)


def delay_in(properties: bytes) -> i64:
    """In milliseconds, and ten years at most. 0 unless the header holds a positive number."""
    field = find_field(headers_of(properties), _HEADER)
    return 0 if field is None else max(0, min(_number_in(field), EXPIRATION_MAX_MS))


def with_delay_served(properties: bytes) -> bytes:
    """The delay turns negative, as RabbitMQ's plugin had it, so that it is never served twice."""
    delay_ms = int(delay_in(properties))
    # Spring's listeners expect the 32 bits that they sent.
    fits = delay_ms < 1 << 31
    field = (
        Field("I", (-delay_ms).to_bytes(4, "big", signed=True)) if fits else long_field(-delay_ms)
    )
    return with_headers(properties, {_HEADER: field})


def _number_in(field: Field) -> int:
    if field.is_integer():
        return field.integer()
    if field.tag not in "fdDSx":
        return 0
    try:
        number = float(field.text() if field.tag in "Sx" else str(field.value()))
    except ValueError:
        return 0
    return math.ceil(number) if math.isfinite(number) else 0
