"""Decides which way a queue's messages go, and how many. It has no I/O.

They go to its consumers. Each move back needs a consumer to have left or to have emptied its
side, so no message goes to and fro while nothing else happens.
"""

from typing import Final

from warrenmq.client.requests import QueueDepth
from warrenmq.migration.source import SourceQueue

# For consumers that have yet to move over, the old side is filled no deeper than this.
OLD_SIDE_MAX_MESSAGES: Final = 2000
# A consumer that is back within this time was only restarting, and finds its backlog in place.
UNATTENDED_SECONDS: Final = 5.0


def messages_to_carry(
    queue: SourceQueue,
    old: QueueDepth,
    new: QueueDepth,
    unattended_seconds: float,
    old_has_clients: bool,
) -> int:
    """Positive from the old side to the new, and negative the other way.

    `unattended_seconds` is how long the queue has had no consumer on the old side.
    """
    if old.consumers and new.consumers:
        if queue.has_single_consumer or (old.ready and new.ready):
            return 0
        # Half, rounded down, so that the two do not swap one backlog when both are busy.
        return old.ready // 2 - min(new.ready // 2, OLD_SIDE_MAX_MESSAGES)
    if old.consumers:
        return -min(new.ready, max(0, OLD_SIDE_MAX_MESSAGES - old.ready))
    if new.consumers or not old_has_clients:
        return old.ready
    is_backlog = unattended_seconds >= UNATTENDED_SECONDS and not _is_waiting_on_purpose(queue)
    return old.ready if is_backlog else 0


def _is_waiting_on_purpose(queue: SourceQueue) -> bool:
    """For a reply that its client has yet to ask for, or a delay that a move would start again."""
    delays = queue.has_setting("message-ttl") and queue.has_setting("dead-letter-exchange")
    return delays or queue.auto_delete or queue.has_setting("expires")
