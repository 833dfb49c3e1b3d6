"""`warrenctl`'s verb for STOMP clients."""

from typing import Final

from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, chosen_columns

_COLUMNS: Final = """
    connection connection_state version implicit_connect auth_login auth_mechanism peer_addr
    host port peer_host peer_port protocol channels channel_max frame_max client_properties
    ssl ssl_protocol ssl_cipher node vhost
"""
# RabbitMQ's names in this listing, and those in `list_connections`.
_ALIASES: Final = {
    "conn_name": "name",
    "connection": "pid",
    "connection_state": "state",
    "auth_login": "user",
    "peer_addr": "peer_host",
}


def list_stomp_connections(ctl: CtlSession, *columns: str) -> None:
    """List the STOMP connections to every node, over TCP and WebSocket."""
    chosen = chosen_columns(columns, "session_id conn_name", _COLUMNS)
    ctl.announce("Listing STOMP connections ...")
    listing = ctl.call("list_connections")
    if listing["down"]:
        ctl.warn(f"left out, as they cannot be reached: {', '.join(listing['down'])}")
    ctl.show_rows([_renamed(row) for row in listing["rows"] if "STOMP" in row["protocol"]], chosen)


def _renamed(row: Row) -> Row:
    version = row["protocol"].partition("STOMP")[2].strip()
    return row | {alias: row[name] for alias, name in _ALIASES.items()} | {"version": version}


VERBS: Final = (list_stomp_connections,)
