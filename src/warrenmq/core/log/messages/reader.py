"""Reads through a queue's messages without bringing any into the queue's memory."""

from typing import final

from mypy_extensions import i64

from warrenmq.core.log.bodies.store import PIECE_BYTES
from warrenmq.core.log.messages.index import MessageIndex
from warrenmq.core.message.message import Message


@final
class MessageReader:
    """It keeps the last block, so ascending ids read each block once."""

    def __init__(self, messages: MessageIndex) -> None:
        self._messages = messages
        self._block: dict[int, Message] = {}
        # The weight of all the blocks that it has read.
        self.read_bytes: i64 = 0

    def peek(self, message_id: i64) -> Message | None:
        """For all but its body, which it may lack. None if it is damaged on disk."""
        message = self._messages.resident(message_id)
        if message is None:
            message = self._block.get(message_id)
        if message is None:
            self._block = self._messages.peek_block(message_id)
            for each in self._block.values():
                self.read_bytes += each.weight
            # Where the block is damaged, `get` has the replica dealt with as such.
            message = self._block.get(message_id) or self._messages.get(message_id)
        return message

    def size_of(self, message_id: i64, message: Message) -> i64:
        body = None if message.size else self._messages.stored_body(message_id)
        return message.size if body is None else body.size

    def piece_of(self, message_id: i64, message: Message, number: i64) -> bytes:
        """That piece of the body, of `PIECE_BYTES` unless it is the last."""
        body = None if message.size else self._messages.stored_body(message_id)
        if body is not None:
            return self._messages.disk.store.read_piece(body, number)
        if message.size <= PIECE_BYTES:
            return message.body
        return message.body[number * PIECE_BYTES : (number + 1) * PIECE_BYTES]
