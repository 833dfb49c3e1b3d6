"""AMQP 1.0's connections, sessions and links as rows. A session is also listed as a channel."""

# Interpreted: no message comes this way.

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from warrenmq.core.broker.connection import ListingRow
from warrenmq.core.broker.holdings import DELIVERIES_SEEN_MAX, Holding
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.broker.throttle import BLOCKED, TURN_SPENT
from warrenmq.core.message.amqp10.values import Described, TypedArray, plain
from warrenmq.protocols.amqp10.codec import frames
from warrenmq.protocols.amqp10.codec.frames import SERIAL_MASK
from warrenmq.protocols.amqp10.connection.handshake import Terms, received_frame_max
from warrenmq.protocols.amqp10.connection.sessions import Sessions
from warrenmq.protocols.amqp10.links.consuming import ConsumingLink
from warrenmq.protocols.amqp10.links.outgoing import OutgoingLink
from warrenmq.protocols.amqp10.links.state import LinkState
from warrenmq.protocols.amqp10.session.session import Session


class ListedConnection(NamedTuple):
    name: str
    terms: Terms
    settings: ClientSettings
    sessions: Sessions | None
    bytes_received: int
    bytes_sent: int

    def open_sessions(self) -> list[Session]:
        return [] if self.sessions is None else list(self.sessions.by_channel.values())

    def name_of(self, session: Session) -> str:
        return f"{self.name} ({session.transmitter.channel})"


def negotiated(connection: ListedConnection) -> ListingRow:
    terms = connection.terms
    return {
        "auth_mechanism": terms.mechanism,
        "container_id": terms.container_id,
        "timeout": connection.settings.heartbeat,
        "frame_max": received_frame_max(connection.settings.frame_max),
        "channel_max": terms.channel_max,
        "client_properties": terms.client_properties(),
    }


def connection_row(connection: ListedConnection, state: str) -> ListingRow:
    terms, sessions = connection.terms, connection.sessions
    return negotiated(connection) | {
        "state": state,
        "channels": len(connection.open_sessions()),
        "protocol": "AMQP 1-0",
        "user": terms.user,
        "vhost": terms.vhost,
        "user_provided_name": terms.connection_name,
        "recv_oct": connection.bytes_received,
        "send_oct": connection.bytes_sent,
        "message_stats": sessions.context.session.traffic.totals() if sessions else {},
    }


def state_of(connection: ListedConnection) -> str:
    """Of one that is open."""
    assert connection.sessions is not None
    context = connection.sessions.context
    publishes = any(session.incoming for session in connection.open_sessions())
    if context.throttle.reasons & BLOCKED or (publishes and context.broker.alarm is not None):
        return "blocked"
    return "flow" if context.throttle.reasons & ~TURN_SPENT else "running"


def channel_rows(connection: ListedConnection) -> list[ListingRow]:
    return [
        {
            "name": connection.name_of(session),
            "connection": connection.name,
            "user_provided_name": connection.terms.connection_name,
            "number": session.transmitter.channel,
            "user": connection.terms.user,
            "vhost": connection.terms.vhost,
            "transactional": False,
            "confirm": any(
                link.state.send_mode != frames.SETTLED for link in session.incoming.values()
            ),
            "consumer_count": len(consuming_links(session)),
            "messages_unacknowledged": len(session.transmitter.unsettled.by_number),
            "messages_unconfirmed": sum(link.state.unsettled for link in session.incoming.values()),
            "messages_uncommitted": 0,
            "acks_uncommitted": 0,
            "prefetch_count": 0,
            "global_prefetch_count": 0,
            "message_stats": session.transmitter.traffic.totals(),
        }
        for session in connection.open_sessions()
    ]


def consumer_rows(connection: ListedConnection) -> list[ListingRow]:
    return [
        {
            "vhost": connection.terms.vhost,
            "user": connection.terms.user,
            "queue_name": link.handle.queue.name,
            "channel": connection.name_of(session),
            "consumer_tag": link.options.tag,
            "ack_required": not link.options.no_ack,
            "exclusive": False,
            "prefetch_count": 0,
            "messages_unacknowledged": link.state.unsettled,
            "consumer_timeout": None,
            "arguments": b"",
        }
        for session in connection.open_sessions()
        for link in consuming_links(session)
    ]


def session_rows(connection: ListedConnection) -> list[ListingRow]:
    """As RabbitMQ's HTTP API has them."""
    return [_session_row(session) for session in connection.open_sessions()]


def holdings(
    connection: ListedConnection, queue_id: int | None, now_ms: int
) -> Iterator[list[Holding]]:
    for session in connection.open_sessions():
        by_link = {
            link.state: _holding(connection.name_of(session), link)
            for link in consuming_links(session)
            if queue_id in (None, link.handle.queue.id)
        }
        oldest_first = session.transmitter.unsettled.by_number.values() if by_link else ()
        for delivery in islice(oldest_first, DELIVERIES_SEEN_MAX):
            holding = by_link.get(delivery.link)
            if holding is not None and holding.oldest_ms < 0:
                holding.oldest_ms = max(0, now_ms - delivery.sent_ms)
        yield list(by_link.values())


def consuming_links(session: Session) -> list[ConsumingLink]:
    return [link for link in session.outgoing.values() if isinstance(link, ConsumingLink)]


def _holding(channel: str, link: ConsumingLink) -> Holding:
    transmitter, unsettled = link.transmitter, link.state.unsettled
    reasons = transmitter.context.throttle.reasons & ~TURN_SPENT
    if transmitter.is_behind():
        state = "not_reading"
    elif unsettled and reasons:
        state = "blocked" if reasons & BLOCKED else "paused"
    else:
        state = "ready" if link.state.credit else "no_credit"
    holding = Holding(channel, link.handle.queue, link.options.tag.encode(), state)
    holding.ack_required = not link.options.no_ack
    holding.unacked = unsettled
    holding.prefetch = unsettled + link.state.credit
    return holding


def _session_row(session: Session) -> ListingRow:
    transmitter = session.transmitter
    return {
        "channel_number": transmitter.channel,
        "handle_max": session.handle_max,
        "next_incoming_id": transmitter.next_incoming_id & SERIAL_MASK,
        "incoming_window": max(0, transmitter.incoming_window),
        "next_outgoing_id": transmitter.next_outgoing_id & SERIAL_MASK,
        "remote_incoming_window": transmitter.remote_incoming_window,
        "remote_outgoing_window": transmitter.remote_outgoing_window,
        "outgoing_unsettled_deliveries": len(transmitter.unsettled.by_number),
        "incoming_links": [_incoming_row(link.state) for link in session.incoming.values()],
        "outgoing_links": [_outgoing_row(link) for link in session.outgoing.values()],
    }


def _link_row(state: LinkState) -> ListingRow:
    return {
        "handle": state.handle,
        "link_name": state.name,
        "max_message_size": state.message_max or "unlimited",
        "delivery_count": state.delivery_count & SERIAL_MASK,
        "credit": state.credit,
    }


def _incoming_row(state: LinkState) -> ListingRow:
    return _link_row(state) | {
        "snd_settle_mode": frames.SETTLE_MODE_NAMES[state.send_mode],
        "target_address": state.address,
        "unconfirmed_messages": state.unsettled,
    }


def _outgoing_row(link: OutgoingLink) -> ListingRow:
    filters = link.filters if isinstance(link, ConsumingLink) else {}
    return _link_row(link.state) | {
        "source_address": link.state.address,
        "queue_name": link.handle.queue.name if isinstance(link, ConsumingLink) else "",
        "send_settled": link.state.send_mode == frames.SETTLED,
        "filter": [
            {"name": plain(name), "descriptor": plain(each.descriptor), "value": _shown(each.value)}
            for name, each in filters.items()
            if isinstance(each, Described)
        ],
    }


def _shown(typed: object) -> object:
    value = plain(typed)
    if isinstance(value, dict):
        return [{"key": _shown(key), "value": _shown(item)} for key, item in value.items()]
    if isinstance(value, list | TypedArray):
        return [_shown(item) for item in (value if isinstance(value, list) else value.items)]
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | None) else str(value)
