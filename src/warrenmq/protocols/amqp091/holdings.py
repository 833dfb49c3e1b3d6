"""What a channel's consumers, and its gets, hold unacknowledged, and why they take no more."""

from collections.abc import Iterator
from typing import Final

from warrenmq.core.broker.consuming.prefetch import Window
from warrenmq.core.broker.consuming.unacked import Delivery
from warrenmq.core.broker.holdings import DELIVERIES_SEEN_MAX, Holding
from warrenmq.core.broker.throttle import AUTHORIZING, BLOCKED, CONGESTED, HOLDING, NO_ROOM
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.channel.consumers import Consumer

_PAUSED: Final = CONGESTED | HOLDING | NO_ROOM | AUTHORIZING


def holdings_of(channel: Channel, name: str, queue_id: int | None, now_ms: int) -> list[Holding]:
    """Of one queue, or with None of all."""
    consumers, transaction = channel.consumers, channel.publishing.transaction
    holdings: list[Holding] = []
    undated: dict[Window, Holding] = {}
    held_by_consumers = 0
    for consumer in consumers.by_tag.values():
        held_by_consumers += consumer.window.unacked
    # The deliveries that belong to no running consumer.
    loose = consumers.unacked.count - held_by_consumers
    loose += 0 if transaction is None else len(transaction.settlements)
    for consumer in consumers.by_tag.values():
        window = consumer.window
        if queue_id is None or window.handle.queue.id == queue_id:
            state = _state_of(channel, window, held_by_consumers)
            holdings.append(_of_consumer(channel, name, consumer, state))
            if window.unacked:
                undated[window] = holdings[-1]
    others: dict[tuple[int, str], Holding] = {}
    for seen, delivery in enumerate(_oldest_first(channel)):
        if seen == DELIVERIES_SEEN_MAX or not (undated or loose > 0):
            break
        window = delivery.window
        if window in undated:
            undated.pop(window).oldest_ms = max(0, now_ms - delivery.sent_ms)
        elif window.subscription is None:
            loose -= 1
            queue, state = window.handle.queue, "cancelled" if window.is_consumer else "fetched"
            if queue_id is None or queue.id == queue_id:
                if (queue.id, state) not in others:
                    others[queue.id, state] = Holding(name, queue, None, state)
                    others[queue.id, state].oldest_ms = max(0, now_ms - delivery.sent_ms)
                others[queue.id, state].unacked += 1
    holdings += others.values()
    for holding in holdings:
        holding.has_uncommitted = transaction is not None and bool(transaction.settlements)
    return holdings


def _of_consumer(channel: Channel, name: str, consumer: Consumer, state: str) -> Holding:
    window = consumer.window
    holding = Holding(name, window.handle.queue, consumer.tag, state)
    is_shared = state == "channel_prefetch_full" or not window.limit
    holding.prefetch = channel.consumers.prefetch.shared_limit if is_shared else window.limit
    holding.ack_required = not consumer.no_ack
    holding.unacked = window.unacked
    return holding


def _oldest_first(channel: Channel) -> Iterator[Delivery]:
    """What an open transaction has settled is still unacknowledged to its queue."""
    transaction = channel.publishing.transaction
    if transaction is not None:
        for delivery, _ in transaction.settlements:
            yield delivery
    yield from channel.consumers.unacked.oldest_first()


def _state_of(channel: Channel, window: Window, held_by_consumers: int) -> str:
    """A connection that is not being read cannot acknowledge, which explains a full prefetch."""
    reasons = channel.context.throttle.reasons
    if window.unacked and reasons & BLOCKED:
        return "blocked"
    if channel.context.outbox.stalled:
        return "not_reading"
    if window.unacked and reasons & _PAUSED:
        return "paused"
    if 0 < window.limit <= window.unacked:
        return "prefetch_full"
    if 0 < channel.consumers.prefetch.shared_limit <= held_by_consumers:
        return "channel_prefetch_full"
    return "ready"
