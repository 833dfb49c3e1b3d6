"""A published message whose frames arrive one at a time."""

from typing import final

from librt.strings import BytesWriter, read_u16_be
from mypy_extensions import i64

from warrenmq.amqp.errors import FrameError, UnexpectedFrameError
from warrenmq.amqp.frames import BODY, BODY_SIZE_AT, HEADER, PROPERTIES_AT
from warrenmq.amqp.methods import BASIC_CLASS
from warrenmq.errors import PreconditionFailedError


@final
class Content:
    def __init__(self, address: bytes, mandatory: bool, size_max: int) -> None:
        self.address = address
        self.mandatory = mandatory
        self.properties = b""
        self._size_max = size_max
        # Bytes of body still to come, or -1 until the header has said.
        self._missing: i64 = -1
        # Grows as the body arrives, so that a header alone reserves nothing.
        self._body = BytesWriter()

    def add(self, kind: i64, payload: bytes) -> bytes | None:
        """Take the next frame. Returns the body once it is whole."""
        if self._missing < 0:
            self._add_header(kind, payload)
            return b"" if self._missing == 0 else None
        if kind != BODY:
            raise UnexpectedFrameError("expected content body, got non content body frame instead")
        self._missing -= len(payload)
        if self._missing < 0:
            raise FrameError("a message's body is longer than its header says")
        if self._missing == 0 and len(self._body) == 0:
            return payload
        self._body.write(payload)
        return self._body.getvalue() if self._missing == 0 else None

    def _add_header(self, kind: i64, payload: bytes) -> None:
        expected = f"expected content header for class {BASIC_CLASS}"
        if kind != HEADER:
            raise UnexpectedFrameError(f"{expected}, got non content header frame instead")
        if len(payload) < PROPERTIES_AT:
            raise FrameError("a content header is cut short")
        content_class = i64(read_u16_be(payload, 0))
        if content_class != BASIC_CLASS:
            raise UnexpectedFrameError(f"{expected}, got one for class {content_class} instead")
        size = int.from_bytes(payload[BODY_SIZE_AT:PROPERTIES_AT], "big")
        if size > self._size_max:
            raise PreconditionFailedError(
                f"message size {size} is larger than configured max size {self._size_max}"
            )
        self._missing = size
        self.properties = payload[PROPERTIES_AT:]
