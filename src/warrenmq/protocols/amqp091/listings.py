"""AMQP 0-9-1's connections, channels and consumers as rows."""

from typing import TYPE_CHECKING

from warrenmq.core.broker.connection import ListingRow
from warrenmq.core.broker.throttle import BLOCKED, TURN_SPENT
from warrenmq.core.message.tables import decode_text
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.connection.lifecycle import State

if TYPE_CHECKING:
    from warrenmq.protocols.amqp091.connection.connection import Connection


def connection_row(connection: "Connection") -> ListingRow:
    terms = connection.terms
    return connection.socket_columns() | {
        "state": _state_of(connection),
        "channels": len(channels_of(connection)),
        "protocol": "AMQP 0-9-1",
        "auth_mechanism": terms.mechanism,
        "user": terms.user,
        "vhost": terms.vhost,
        "timeout": terms.heartbeat,
        "frame_max": terms.frame_max,
        "channel_max": terms.channel_max,
        "client_properties": terms.client_properties,
        "user_provided_name": terms.connection_name,
        "recv_oct": connection.bytes_received,
        "send_oct": connection.outbox.bytes_sent,
        "message_stats": connection.session.traffic.totals() if connection.session else {},
    }


def channel_rows(connection: "Connection") -> list[ListingRow]:
    return [_channel_row(connection, channel) for channel in channels_of(connection)]


def consumer_rows(connection: "Connection") -> list[ListingRow]:
    return [
        {
            "vhost": connection.terms.vhost,
            "user": connection.terms.user,
            "queue_name": consumer.window.handle.queue.name,
            "channel": name_of(connection, channel),
            "consumer_tag": decode_text(consumer.tag),
            "ack_required": not consumer.no_ack,
            "exclusive": consumer.exclusive,
            "prefetch_count": consumer.window.limit,
            "messages_unacknowledged": consumer.window.unacked,
            "consumer_timeout": channel.consumers.timeout_of(consumer.window),
            "arguments": consumer.arguments,
        }
        for channel in channels_of(connection)
        for consumer in channel.consumers.by_tag.values()
    ]


def _channel_row(connection: "Connection", channel: Channel) -> ListingRow:
    consumers, publishing = channel.consumers, channel.publishing
    confirms, transaction = publishing.confirms, publishing.transaction
    return {
        "name": name_of(connection, channel),
        "connection": connection.endpoints.describe(),
        "user_provided_name": connection.terms.connection_name,
        "number": channel.number,
        "user": connection.terms.user,
        "vhost": connection.terms.vhost,
        "transactional": transaction is not None,
        "confirm": confirms is not None,
        "consumer_count": len(consumers.by_tag),
        "messages_unacknowledged": consumers.unacked.count,
        "messages_unconfirmed": confirms.outstanding() if confirms else 0,
        "messages_uncommitted": len(transaction.publishes) if transaction else 0,
        "acks_uncommitted": len(transaction.settlements) if transaction else 0,
        "prefetch_count": consumers.prefetch.consumer_limit,
        "global_prefetch_count": consumers.prefetch.shared_limit,
        "message_stats": channel.traffic.totals(),
    }


def channels_of(connection: "Connection") -> list[Channel]:
    if connection.channels is None:
        return []
    return [channel for channel in connection.channels.by_number.values() if channel.is_open]


def name_of(connection: "Connection", channel: Channel) -> str:
    return f"{connection.endpoints.describe()} ({channel.number})"


def _state_of(connection: "Connection") -> str:
    if connection.state is State.STARTING:
        return "starting"
    if connection.state is not State.RUNNING:
        return "closing"
    if connection.throttle.reasons & BLOCKED:
        return "blocked"
    return "flow" if connection.throttle.reasons & ~TURN_SPENT else "running"
