"""The `timestamp` property of the message that a queue would deliver next."""

from typing import final

from warrenmq.core.log.messages.index import NO_ID, MessageIndex
from warrenmq.core.message.properties import TIMESTAMP, find_property


@final
class HeadTimestamp:
    """Remembers its last answer, as a head that stays long is likely to be only on disk."""

    def __init__(self, messages: MessageIndex) -> None:
        self._messages = messages
        self._message_id: int = NO_ID
        self._seconds: int | None = None

    def of(self, message_id: int) -> int | None:
        if message_id != self._message_id:
            message = None if message_id == NO_ID else self._messages.peek(message_id)
            stamp = None if message is None else find_property(message.properties, TIMESTAMP)
            self._message_id = message_id
            self._seconds = None if stamp is None else int.from_bytes(stamp)
        return self._seconds
