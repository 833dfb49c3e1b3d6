"""The state of a tail between two reads. Its reader holds it, and so may ask any node."""

import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated, Final

from msgspec import DecodeError, Meta, Struct, msgpack

from warrenmq.core.errors import PreconditionFailedError

SECONDS: Final = 60
SECONDS_MAX: Final = 600
COUNT: Final = 1_000
COUNT_MAX: Final = 10_000
BODY_BYTES: Final = 1024
BODY_MAX_BYTES: Final = 64 * 1024


class TailCursor(Struct, array_like=True):
    """It is not signed: one that is made up gives no more than starting a tail does."""

    id: Annotated[str, Meta(max_length=32)]
    ends_at: float
    remaining: Annotated[int, Meta(ge=1, le=COUNT_MAX)]
    body_bytes: Annotated[int, Meta(ge=0, le=BODY_MAX_BYTES)]
    # By the id of each node's part, how many messages that had seen.
    seen: dict[int, Annotated[int, Meta(ge=0, le=2**62)]] = {}

    def encode(self) -> str:
        return urlsafe_b64encode(msgpack.encode(self)).decode()


def new_cursor(seconds: int, count: int, body_bytes: int) -> TailCursor:
    for name, value, least, most in (
        ("seconds", seconds, 1, SECONDS_MAX),
        ("count", count, 1, COUNT_MAX),
        ("truncate", body_bytes, 0, BODY_MAX_BYTES),
    ):
        if not least <= value <= most:
            raise PreconditionFailedError(f"{name} must be from {least} to {most}, not {value}")
    return TailCursor(secrets.token_hex(8), time.time() + seconds, count, body_bytes)


def decode_cursor(text: str) -> TailCursor:
    try:
        return msgpack.decode(urlsafe_b64decode(text), type=TailCursor)
    except (DecodeError, ValueError):
        raise PreconditionFailedError("the cursor is not one that a tail has given") from None
