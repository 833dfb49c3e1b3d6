"""Bringing a queue into line with what nodes say they hold, after a failover or a broken link.

Each function is a job for `Runtime.in_slices`, during which the queue must deliver nothing.
"""

from collections.abc import Iterator
from typing import Final

from warrenmq.core.log.id_set import IdSet
from warrenmq.core.log.messages.index import NO_ID
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.queues.node_deliveries import NodeDeliveries
from warrenmq.core.queues.rules import RELEASE, REQUEUE, STEP_MESSAGES, QueueRules

# Inherited messages may have to be read from disk.
_STEP_BYTES: Final = 512 * 1024


def requeue_all(rules: QueueRules, deliveries: NodeDeliveries) -> Iterator[None]:
    while deliveries.count():
        for message_id, body_bytes in deliveries.release_some(STEP_MESSAGES).items():
            rules.settle_taken(message_id, body_bytes, REQUEUE)
        if deliveries.count():
            yield


def keep_only(rules: QueueRules, deliveries: NodeDeliveries, held: list[int]) -> Iterator[None]:
    """What the node does not hold was lost on its way there, so no client has seen it."""
    kept = IdSet()
    kept.add_all(held)
    before = deliveries.take_all()
    while before.count():
        for message_id, body_bytes in before.release_some(STEP_MESSAGES).items():
            if kept.has(message_id):
                deliveries.hold(message_id, body_bytes)
            else:
                rules.settle_taken(message_id, body_bytes, RELEASE)
        if before.count():
            yield


def inherit_dead_letters(rules: QueueRules, log: QueueLog) -> Iterator[None]:
    for reason, ids in sorted(log.deliveries.dead.items()):
        for step in _steps(log, ids.ranges()):
            for message_id, body_bytes in step.items():
                if rules.backlog.take_out(message_id, body_bytes):
                    rules.dead_letters.add(message_id, body_bytes, reason)
            yield
    rules.dead_letters.inherited = rules.dead_letters.added


def inherit_held(
    rules: QueueRules, log: QueueLog, deliveries: NodeDeliveries, ids: list[int]
) -> Iterator[None]:
    for step in _steps(log, ids):
        for message_id, body_bytes in step.items():
            if rules.backlog.take_out(message_id, body_bytes):
                deliveries.hold(message_id, body_bytes)
        yield


def inherit_settled(
    rules: QueueRules, log: QueueLog, ids: list[int], outcome: int
) -> Iterator[None]:
    """Call once every holding is known, and for requeues last: the old leader may have passed a
    requeued message to someone else, who holds or has settled it.
    """
    for step in _steps(log, ids):
        # Not afterwards: a requeue must share a batch with the record that it has been counted.
        yield
        for message_id, body_bytes in step.items():
            if outcome == REQUEUE:
                rules.count_earlier_requeue(message_id, body_bytes)
            elif rules.backlog.take_out(message_id, body_bytes):
                rules.settle_taken(message_id, body_bytes, outcome)


def _steps(log: QueueLog, ranges: list[int]) -> Iterator[dict[int, int]]:
    """The body sizes of those ids that the log still has, a step's worth at a time."""
    sizes: dict[int, int] = {}
    weight = 0
    for index in range(0, len(ranges), 2):
        message_id = log.messages.find(ranges[index])
        while message_id != NO_ID and message_id < ranges[index + 1]:
            if huge_size := log.messages.huge_size(message_id):
                sizes[message_id] = huge_size
                weight += huge_size
            elif (message := log.messages.get(message_id)) is not None:
                sizes[message_id] = message.size
                weight += message.weight
            if weight >= _STEP_BYTES:
                yield sizes
                sizes, weight = {}, 0
            message_id = log.messages.find(message_id + 1)
    if sizes:
        yield sizes
