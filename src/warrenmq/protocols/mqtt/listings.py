"""An MQTT connection in listings, in the log, and among the events."""

# Interpreted: it is not on a message's path.

import logging
from typing import TYPE_CHECKING, Final

from warrenmq.core.broker.connection import ListingRow
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.core.broker.throttle import BLOCKED, TURN_SPENT
from warrenmq.core.message.tables import encode_table
from warrenmq.protocols.mqtt.codec.wire import MQTT_3_1, MQTT_3_1_1, MQTT_5

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.connection.connection import MqttConnection

logger: Final = logging.getLogger("warrenmq.connections")

_VERSIONS: Final = {MQTT_3_1: "3-1-0", MQTT_3_1_1: "3-1-1", MQTT_5: "5-0"}


def connection_row(connection: "MqttConnection") -> ListingRow:
    client, deliveries, publishing = connection.client, connection.deliveries, connection.publishing
    client_id = client.id if client else ""
    family = _family_of(connection.endpoints)
    return connection.socket_columns() | {
        "state": _state_of(connection),
        "channels": 0,
        "protocol": f"{family} {_VERSIONS.get(connection.version, '')}".strip(),
        "auth_mechanism": "",
        "user": connection.user(),
        "vhost": connection.open_vhost(),
        "timeout": connection.keep_alive,
        "frame_max": 0,
        "channel_max": 0,
        "client_properties": encode_table({"client_id": client_id}),
        "user_provided_name": client_id,
        "recv_oct": connection.bytes_received,
        "send_oct": connection.output.bytes_sent,
        "message_stats": client.session.traffic.totals() if client else {},
        "client_id": client_id,
        "session_expiry": client.expiry if client else 0,
        "prefetch": client.receive_max if client else 0,
        "subscriptions": _count_subscriptions(connection),
        "messages_unacknowledged": deliveries.in_flight() if deliveries else 0,
        "messages_unconfirmed": publishing.acks.outstanding() if publishing else 0,
        "qos0_messages_dropped": deliveries.dropped if deliveries else 0,
    }


def consumer_rows(connection: "MqttConnection") -> list[ListingRow]:
    client, deliveries = connection.client, connection.deliveries
    if client is None or deliveries is None:
        return []
    return [
        {
            "vhost": client.session.vhost,
            "user": connection.user(),
            "queue_name": feed.handle.queue.name,
            "channel": f"{connection.endpoints.describe()} (0)",
            "consumer_tag": "mqtt",
            "ack_required": feed.qos != 0,
            "exclusive": feed.shared is None,
            "prefetch_count": client.receive_max if feed.qos else 0,
            "messages_unacknowledged": feed.unacked,
            "consumer_timeout": None,
            "arguments": b"",
        }
        for feed in deliveries.feeds
    ]


def event_protocol(version: int, endpoints: Endpoints) -> str:
    numbers = _VERSIONS.get(version, "").replace("-", ",")
    return f"{{'{_family_of(endpoints)}',{{{numbers}}}}}"


def report_opened(connection: "MqttConnection") -> None:
    _log(connection, logging.INFO, "opened")
    client = connection.client
    if client is not None and client.broker.events.is_wanted():
        terms: dict[str, object] = {"client_id": client.id, "timeout": connection.keep_alive}
        terms["connected_at"] = connection.connected_at_ms
        connection.events().opened(connection.user(), connection.open_vhost(), terms)


def report_closed(connection: "MqttConnection", reason: str, level: int) -> None:
    _log(connection, level, f"closed: {reason}")
    client = connection.client
    if client is not None and connection.is_open and client.broker.events.is_wanted():
        events = connection.events()
        events.identify(connection.user(), connection.open_vhost())
        events.closed({"client_id": client.id})


def _log(connection: "MqttConnection", level: int, event: str) -> None:
    if not logger.isEnabledFor(level):
        return
    client, details = connection.client, "MQTT"
    if client is not None:
        details += (
            f" client '{client.id}', user '{connection.user()}', vhost '{client.session.vhost}'"
        )
    line = f"{connection.endpoints.describe()} ({details}) {event}"
    logger.log(level, "connection %s", line if line.isprintable() else ascii(line)[1:-1])


def _family_of(endpoints: Endpoints) -> str:
    return "Web MQTT" if endpoints.is_websocket else "MQTT"


def _count_subscriptions(connection: "MqttConnection") -> int:
    deliveries = connection.deliveries
    if deliveries is None:
        return 0
    return len(deliveries.subscriptions) + sum(f.shared is not None for f in deliveries.feeds)


def _state_of(connection: "MqttConnection") -> str:
    if not connection.is_open:
        return "starting"
    if connection.throttle.reasons & BLOCKED:
        return "blocked"
    return "flow" if connection.throttle.reasons & ~TURN_SPENT else "running"
