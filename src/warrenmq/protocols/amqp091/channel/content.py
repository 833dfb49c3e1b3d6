"""A published message whose frames arrive one at a time."""

from io import BytesIO
from typing import final

from librt.strings import read_u16_be
from mypy_extensions import i64

from warrenmq.core.broker.intake import Intake
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.protocols.amqp091.codec.errors import FrameError, UnexpectedFrameError
from warrenmq.protocols.amqp091.codec.frames import BODY, BODY_SIZE_AT, HEADER, PROPERTIES_AT
from warrenmq.protocols.amqp091.codec.methods import BASIC_CLASS


@final
class Content:
    def __init__(self, address: bytes, mandatory: bool, size_max: int, intake: Intake) -> None:
        self.address = address
        self.mandatory = mandatory
        self.properties = b""
        self._size_max = size_max
        self._intake = intake
        # -1 until the header has said.
        self._size: i64 = -1
        self._arrived: i64 = 0
        # It grows as the body arrives, and then gives its buffer away as `bytes`, with no copy.
        self._body: BytesIO | None = None

    def add(self, kind: i64, payload: bytes) -> bytes | None:
        """Take the next frame. Returns the body once it is whole."""
        if self._size < 0:
            self._add_header(kind, payload)
            return b"" if self._size == 0 else None
        if kind != BODY:
            raise UnexpectedFrameError("expected content body, got non content body frame instead")
        if self._arrived + len(payload) > self._size:
            raise FrameError("a message's body is longer than its header says")
        self._intake.add_to_body(len(payload))
        self._arrived += len(payload)
        if len(payload) == self._size:
            return payload
        if self._body is None:
            self._body = BytesIO()
        self._body.write(payload)
        return self._body.getvalue() if self._arrived == self._size else None

    def end(self) -> None:
        """Whole or not. Follow it with the intake's `after_body`."""
        self._intake.end_body(max(self._size, 0), self._arrived)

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
        self._size = size
        self._intake.begin_body(size)
        self.properties = payload[PROPERTIES_AT:]
