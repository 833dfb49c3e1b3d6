"""A STOMP connection, its one channel and its subscriptions as rows."""

# Interpreted: it is not on a message's path.

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from warrenmq.core.broker.connection import ListingRow
from warrenmq.core.broker.consuming.prefetch import Window
from warrenmq.core.broker.holdings import Holding
from warrenmq.core.broker.throttle import BLOCKED, TURN_SPENT
from warrenmq.core.message.tables import encode_table
from warrenmq.protocols.stomp.channel.context import CHANNEL
from warrenmq.protocols.stomp.codec.errors import shown

if TYPE_CHECKING:
    from warrenmq.protocols.stomp.connection.connection import StompConnection

_CLIENT_PROPERTIES: Final = encode_table({"product": "STOMP client"})


def connection_row(connection: "StompConnection") -> ListingRow:
    terms, channel = connection.terms, connection.channel
    protocol = "Web STOMP" if connection.endpoints.is_websocket else "STOMP"
    return connection.socket_columns() | {
        "state": _state_of(connection),
        "channels": int(channel is not None and connection.requests.is_open),
        "protocol": f"{protocol} {terms.version}".rstrip(),
        "auth_mechanism": terms.mechanism,
        "user": terms.user,
        "vhost": terms.vhost,
        "timeout": terms.receive_ms // 1000,
        "frame_max": connection.settings.max_frame_size,
        "channel_max": 1,
        "client_properties": _CLIENT_PROPERTIES,
        "user_provided_name": "",
        "recv_oct": connection.bytes_received,
        "send_oct": connection.output.bytes_sent,
        "message_stats": channel.context.session.traffic.totals() if channel else {},
        "session_id": terms.session_id,
        "implicit_connect": connection.settings.implicit_connect,
    }


def channel_rows(connection: "StompConnection") -> list[ListingRow]:
    channel = connection.channel
    if channel is None or not connection.requests.is_open:
        return []
    subscriptions, receipts = channel.subscriptions, channel.publishing.receipts
    transactions = channel.transactions.by_name.values()
    row: ListingRow = {
        "name": channel_name(connection),
        "connection": connection.endpoints.describe(),
        "user_provided_name": "",
        "number": CHANNEL,
        "user": connection.terms.user,
        "vhost": connection.terms.vhost,
        "transactional": bool(transactions),
        "confirm": receipts.is_used(),
        "consumer_count": len(subscriptions.by_tag),
        "messages_unacknowledged": sum(each.unacked.count for each in subscriptions.listed()),
        "messages_unconfirmed": len(receipts.awaited),
        "messages_uncommitted": sum(len(each.sends) for each in transactions),
        "acks_uncommitted": sum(
            len(held) for each in transactions for held in each.settlements.values()
        ),
        "prefetch_count": subscriptions.prefetch.consumer_limit,
        "global_prefetch_count": 0,
        "message_stats": channel.context.traffic.totals(),
    }
    return [row]


def consumer_rows(connection: "StompConnection") -> list[ListingRow]:
    if connection.channel is None or not connection.requests.is_open:
        return []
    return [
        {
            "vhost": connection.terms.vhost,
            "user": connection.terms.user,
            "queue_name": subscription.window.handle.queue.name,
            "channel": channel_name(connection),
            "consumer_tag": shown(subscription.tag),
            "ack_required": not subscription.no_ack,
            "exclusive": False,
            "prefetch_count": subscription.window.limit,
            "messages_unacknowledged": subscription.window.unacked,
            "consumer_timeout": subscription.timeout_ms(),
            "arguments": subscription.arguments,
        }
        for subscription in connection.channel.subscriptions.listed()
    ]


def holdings(
    connection: "StompConnection", queue_id: int | None, now_ms: int
) -> Iterator[list[Holding]]:
    channel = connection.channel
    if channel is None or not connection.requests.is_open:
        return
    # What an open transaction has settled is still unacknowledged to its queue.
    uncommitted = {
        subscription: settlements[0][0]
        for transaction in channel.transactions.by_name.values()
        for subscription, settlements in transaction.settlements.items()
    }
    for subscription in channel.subscriptions.listed():
        window = subscription.window
        if queue_id not in (None, window.handle.queue.id):
            continue
        state = _window_state(connection, window)
        holding = Holding(channel_name(connection), window.handle.queue, subscription.tag, state)
        holding.ack_required = not subscription.no_ack
        holding.prefetch, holding.unacked = window.limit, window.unacked
        holding.has_uncommitted = subscription in uncommitted
        oldest = (uncommitted.get(subscription), next(subscription.unacked.oldest_first(), None))
        holding.oldest_ms = max(
            (max(0, now_ms - each.sent_ms) for each in oldest if each is not None), default=-1
        )
        yield [holding]


def _window_state(connection: "StompConnection", window: Window) -> str:
    """A connection that is not being read cannot acknowledge, which explains a full prefetch."""
    reasons = connection.throttle.reasons & ~TURN_SPENT
    if window.unacked and reasons & BLOCKED:
        return "blocked"
    if connection.output.stalled:
        return "not_reading"
    if window.unacked and reasons:
        return "paused"
    return "prefetch_full" if 0 < window.limit <= window.unacked else "ready"


def channel_name(connection: "StompConnection") -> str:
    return f"{connection.endpoints.describe()} ({CHANNEL})"


def _state_of(connection: "StompConnection") -> str:
    if not connection.requests.is_open or not connection.has_socket():
        return "closing"
    if connection.channel is None:
        return "starting"
    if connection.throttle.reasons & BLOCKED:
        return "blocked"
    return "flow" if connection.throttle.reasons & ~TURN_SPENT else "running"
