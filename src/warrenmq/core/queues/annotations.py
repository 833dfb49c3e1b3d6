"""The headers that a consumer adds to a message as it gives that back or rejects it.

The message in the log never changes. They are kept beside it, as its delivery count is.
"""

import logging
from functools import lru_cache
from typing import Final

from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.log.ranges import ids_in
from warrenmq.core.log.writer import LogWriter
from warrenmq.core.message.message import Message
from warrenmq.core.message.properties import RELEASES_HEADER, with_headers
from warrenmq.core.message.tables import join_table, split_table, without_field

# They stay in memory, and are in each checkpoint. What would exceed either limit is not added.
MESSAGE_MAX_BYTES: Final = 16 * 1024
QUEUE_MAX_BYTES: Final = 16 * 1024 * 1024

_log: Final = logging.getLogger(__name__)


def add_headers(writer: LogWriter, ids: list[int], headers: bytes) -> None:
    """To the messages in those ranges, in place of any of the same names."""
    log, state = writer.log, writer.log.deliveries
    for message_id in ids_in(ids):
        if not log.messages.state(message_id):
            continue
        before = state.headers.get(message_id, b"")
        merged = headers
        if before:
            merged = join_table(list(dict(split_table(before + headers)).items()))
        total = state.headers_bytes + len(merged) - len(before)
        if len(merged) <= MESSAGE_MAX_BYTES and total <= QUEUE_MAX_BYTES:
            writer.note_headers(message_id, merged)
        else:
            _warn_of_limit(log.queue_id)


def with_added_headers(log: QueueLog, message_id: int, message: Message) -> Message:
    return _with(message, log.deliveries.headers.get(message_id, b""))


def as_dead_letter(log: QueueLog, message_id: int, message: Message) -> Message:
    """Its next queue counts returns afresh."""
    if not log.deliveries.headers:
        return message
    return _with(
        message, without_field(log.deliveries.headers.get(message_id, b""), RELEASES_HEADER)
    )


def _with(message: Message, headers: bytes) -> Message:
    if not headers:
        return message
    return Message(
        message.address,
        with_headers(message.properties, dict(split_table(headers))),
        message.body,
        message.persistent,
        message.priority,
        message.ttl_ms,
        message.history,
        message.origin,
    )


# The cache is what keeps it to one warning for each queue.
@lru_cache(maxsize=1024)
def _warn_of_limit(queue_id: int) -> None:
    _log.warning(
        "Not keeping a consumer's annotations in the queue with id %d: a message may have %d bytes "
        "of them, and a queue %d",
        queue_id,
        MESSAGE_MAX_BYTES,
        QUEUE_MAX_BYTES,
    )
