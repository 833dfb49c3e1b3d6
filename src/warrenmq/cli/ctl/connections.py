"""`warrenctl`'s verbs for the clients of the whole cluster."""

from typing import Final

from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, chosen_columns, failure, integer, usage_error

_CONNECTION_COLUMNS: Final = """
    pid name node vhost host port channels protocol auth_mechanism timeout frame_max channel_max
    ssl ssl_protocol ssl_cipher peer_cert_subject peer_cert_issuer
    client_properties user_provided_name connected_at recv_oct send_oct container_id
"""
_MQTT_COLUMNS: Final = """
    pid node user vhost state protocol host port peer_host peer_port ssl connected_at timeout
    session_expiry prefetch subscriptions messages_unacknowledged messages_unconfirmed
    qos0_messages_dropped recv_oct send_oct
"""
_CHANNEL_COLUMNS: Final = """
    name node connection number vhost transactional confirm prefetch_count global_prefetch_count
    messages_unconfirmed messages_uncommitted acks_uncommitted
"""


def list_connections(ctl: CtlSession, *columns: str) -> None:
    """List the connections to every node."""
    chosen = chosen_columns(columns, "user peer_host peer_port state", _CONNECTION_COLUMNS)
    ctl.announce("Listing connections ...")
    ctl.show_rows(_rows(ctl, ctl.call("list_connections")), chosen)


def list_mqtt_connections(ctl: CtlSession, *columns: str) -> None:
    """List the MQTT connections to every node, without those over WebSocket."""
    _list_mqtt(ctl, "MQTT", columns)


def list_web_mqtt_connections(ctl: CtlSession, *columns: str) -> None:
    """List the MQTT connections over WebSocket to every node."""
    _list_mqtt(ctl, "Web MQTT", columns)


def list_amqp10_connections(ctl: CtlSession, *columns: str) -> None:
    """List the AMQP 1.0 connections to every node."""
    chosen = chosen_columns(columns, "pid", f"user peer_host peer_port state {_CONNECTION_COLUMNS}")
    ctl.announce("Listing AMQP 1.0 connections ...")
    rows = _rows(ctl, ctl.call("list_connections"))
    ctl.show_rows([row for row in rows if row["protocol"] == "AMQP 1-0"], chosen)


def list_channels(ctl: CtlSession, *columns: str) -> None:
    """List the channels on every node."""
    default = "pid user consumer_count messages_unacknowledged"
    chosen = chosen_columns(columns, default, _CHANNEL_COLUMNS)
    ctl.announce("Listing channels ...")
    ctl.show_rows(_rows(ctl, ctl.call("list_channels")), chosen)


def list_consumers(ctl: CtlSession, *columns: str) -> None:
    """List a vhost's consumers on every node."""
    default = "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments"
    chosen = chosen_columns(
        columns, default, "activity_status node exclusive messages_unacknowledged consumer_timeout"
    )
    ctl.announce(f"Listing consumers in vhost {ctl.vhost} ...")
    ctl.show_rows(_rows(ctl, ctl.call("list_consumers", vhost=ctl.vhost)), chosen)


def close_connection(ctl: CtlSession, pid: str, reason: str) -> None:
    """Close the connection with that pid, as list_connections gives it."""
    ctl.announce(f"Closing connection {pid}, reason: {reason}...")
    if not _close(ctl, "pid", pid, reason):
        raise failure(f"no connection has the pid {pid}")


def close_all_connections(
    ctl: CtlSession,
    reason: str,
    *,
    global_: bool = False,
    limit: str = "0",
    per_connection_delay: str = "0",
) -> None:
    """Close this node's connections to a vhost, or with --global to any."""
    pace = {
        "limit": integer(limit, "the limit"),
        "delay_ms": integer(per_connection_delay, "the delay"),
    }
    if min(pace.values()) < 0:
        raise usage_error("the limit and the delay cannot be negative")
    where = f"to node {ctl.name} (across all vhosts)" if global_ else f"in vhost {ctl.vhost}"
    ctl.announce(f"Closing all connections {where}, reason: {reason}...")
    column, value = ("node", ctl.name) if global_ else ("vhost", ctl.vhost)
    # Release 0.1.0 takes neither.
    given = {name: number for name, number in pace.items() if number}
    is_first_release = ctl.call("status")["product_version"] == "0.1.0"
    action = "close_local" if is_first_release else "close_own_connections"
    closed = ctl.call_patiently(
        "Closing", action, column=column, value=value, reason=reason, **given
    )
    ctl.announce(f"Closed {len(closed)} connections")


def close_all_user_connections(ctl: CtlSession, user: str, reason: str) -> None:
    """Close a user's connections to every node."""
    ctl.announce(f"Closing connections of user {user}, reason: {reason}...")
    ctl.announce(f"Closed {_close(ctl, 'user', user, reason)} connections")


def _list_mqtt(ctl: CtlSession, family: str, columns: tuple[str, ...]) -> None:
    chosen = chosen_columns(columns, "client_id conn_name", _MQTT_COLUMNS)
    ctl.announce(f"Listing {family} connections ...")
    rows = _rows(ctl, ctl.call("list_connections"))
    listed = [row for row in rows if row["protocol"].startswith(family)]
    ctl.show_rows([row | {"conn_name": row["name"]} for row in listed], chosen)


def _close(ctl: CtlSession, column: str, value: str, reason: str) -> int:
    return len(_rows(ctl, ctl.call("close_connections", column=column, value=value, reason=reason)))


def _rows(ctl: CtlSession, listing: Row) -> list[Row]:
    if listing["down"]:
        ctl.warn(f"left out, as they cannot be reached: {', '.join(listing['down'])}")
    return list(listing["rows"])


VERBS: Final = (
    list_connections,
    list_mqtt_connections,
    list_web_mqtt_connections,
    list_amqp10_connections,
    list_channels,
    list_consumers,
    close_connection,
    close_all_connections,
    close_all_user_connections,
)
