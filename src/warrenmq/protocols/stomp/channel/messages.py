"""Writes one subscription's MESSAGE frames."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.message.message import Message
from warrenmq.protocols.stomp.codec.destinations import destination_of
from warrenmq.protocols.stomp.codec.frames import FRAME_END, escape, header_line
from warrenmq.protocols.stomp.codec.properties import header_lines

# Longer properties are not remembered, so that an idle subscription stays small.
_REMEMBERED_MAX_BYTES: Final = 1024


@final
class MessageWriter:
    """Neighbours mostly share their address and properties, which are then converted once."""

    def __init__(
        self, output: ClientOutput, subscription_id: bytes | None, id_prefix: bytes, has_ack: bool
    ) -> None:
        self._output = output
        self._opening = b"MESSAGE\n"
        if subscription_id is not None:
            self._opening += header_line(b"subscription", subscription_id)
        self._id_prefix = escape(id_prefix)
        self._ack_prefix = b"ack:" + self._id_prefix if has_ack else b""
        self._address = b""
        self._up_to_id = b""
        self._properties = b""
        self._lines = b""

    def write(self, message: Message, tag: i64, redelivered: bool) -> None:
        if message.address != self._address:
            self._address = message.address
            destination = header_line(b"destination", destination_of(message.address))
            self._up_to_id = self._opening + destination + b"message-id:" + self._id_prefix
        lines = self._lines
        if message.properties != self._properties:
            lines = header_lines(message.properties)
            if len(message.properties) <= _REMEMBERED_MAX_BYTES:
                self._properties, self._lines = message.properties, lines
        output, number = self._output, str(tag).encode()
        out = output.out
        out.write(self._up_to_id)
        out.write(number)
        out.write(b"\nredelivered:true\n" if redelivered else b"\nredelivered:false\n")
        if self._ack_prefix:
            out.write(self._ack_prefix)
            out.write(number)
            out.write(b"\n")
        out.write(lines)
        if message.size != 0:
            out.write(b"content-length:")
            out.write(str(message.size).encode())
            out.write(b"\n")
        out.write(b"\n")
        output.add(message.body)
        output.out.write(FRAME_END)
        output.written()
