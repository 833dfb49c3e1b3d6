"""`warrenctl`'s verbs for streams and their clients, from rabbitmq-streams."""

import re
from typing import Final

from warrenmq.cli.ctl.maintenance import replica_rows
from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, chosen_columns, integer, usage_error

_CONNECTION_COLUMNS: Final = """
    pid port peer_port host peer_host user vhost subscriptions connection_state auth_mechanism
    ssl ssl_protocol ssl_cipher peer_cert_subject peer_cert_issuer heartbeat frame_max
    client_properties connected_at
"""
_PUBLISHER_COLUMNS: Final = """
    publisher_id stream reference messages_published messages_confirmed messages_errored
"""
_CONSUMER_COLUMNS: Final = """
    subscription_id stream messages_consumed offset offset_lag credits active activity_status
    properties
"""
_CLIENT_COLUMNS: Final = "connection_pid connection_name node"
_DURATION: Final = re.compile(r"P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?)?", re.ASCII)
_SECONDS_IN: Final = (86_400, 3_600, 60, 1)


def list_stream_connections(ctl: CtlSession, *columns: str, verbose: bool = False) -> None:
    """List the stream protocol's connections to every node."""
    chosen = _columns(columns, "node conn_name", _CONNECTION_COLUMNS, verbose)
    ctl.announce("Listing stream connections ...")
    rows = [
        row | {"conn_name": row["name"], "connection_state": row["state"]}
        for row in _rows(ctl, ctl.call("list_connections"))
        if row["protocol"] == "stream"
    ]
    ctl.show_rows([row | {"heartbeat": row["timeout"]} for row in rows], chosen)


def list_stream_publishers(ctl: CtlSession, *columns: str, verbose: bool = False) -> None:
    """List a vhost's stream publishers."""
    chosen = _columns(columns, _PUBLISHER_COLUMNS, _CLIENT_COLUMNS, verbose)
    ctl.announce("Listing stream publishers ...")
    listing = ctl.call("list_stream_clients", kind="publishers", vhost=ctl.vhost)
    ctl.show_rows(_rows(ctl, listing), chosen)


def list_stream_consumers(ctl: CtlSession, *columns: str, verbose: bool = False) -> None:
    """List a vhost's stream consumers, and how far each lags."""
    chosen = _columns(columns, _CONSUMER_COLUMNS, _CLIENT_COLUMNS, verbose)
    ctl.announce("Listing stream consumers ...")
    listing = ctl.call("list_stream_clients", kind="consumers", vhost=ctl.vhost)
    ctl.show_rows(_rows(ctl, listing), chosen)


def list_stream_consumer_groups(ctl: CtlSession, *columns: str, verbose: bool = False) -> None:
    """List a vhost's groups of single active consumers."""
    chosen = _columns(columns, "stream reference partition_index consumers", "", verbose)
    ctl.announce("Listing stream consumer groups ...")
    ctl.show_rows(_rows(ctl, ctl.call("list_stream_groups", vhost=ctl.vhost)), chosen)


def list_stream_group_consumers(
    ctl: CtlSession, *columns: str, stream: str = "", reference: str = "", verbose: bool = False
) -> None:
    """List the consumers of the group that --stream and --reference name."""
    chosen = _columns(columns, "subscription_id connection_name state", "node", verbose)
    _require(stream, reference)
    ctl.announce("Listing group consumers ...")
    listing = ctl.call("list_stream_group", vhost=ctl.vhost, stream=stream, reference=reference)
    rows = [row | {"state": f"{row['state']} (connected)"} for row in _rows(ctl, listing)]
    ctl.show_rows(rows, chosen)


def activate_stream_consumer(ctl: CtlSession, *, stream: str = "", reference: str = "") -> None:
    """Have a group's active consumer chosen again."""
    _require(stream, reference)
    ctl.announce("Activating a consumer in the group ...")
    ctl.call("review_stream_group", vhost=ctl.vhost, stream=stream, reference=reference)


def list_stream_tracking(
    ctl: CtlSession, name: str, *, all_: bool = False, offset: bool = False, writer: bool = False
) -> None:
    """List a stream's stored offsets, and its named publishers' last ids."""
    if all_ + offset + writer > 1:
        raise usage_error("give only one of --all, --offset and --writer")
    ctl.announce(f"Listing tracking information for stream {name} ...")
    tracking = ctl.call("stream_tracking", vhost=ctl.vhost, name=name)
    rows = [
        {"type": kind, "name": reference, "tracking_value": value}
        for kind, is_left_out in (("offset", writer), ("writer", offset))
        if not is_left_out
        for reference, value in sorted(tracking[f"{kind}s"].items())
    ]
    ctl.show_rows(rows, ["type", "name", "tracking_value"])


def reset_offset(ctl: CtlSession, *, stream: str = "", reference: str = "") -> None:
    """Set the offset that is stored under --reference in --stream to 0."""
    _require(stream, reference)
    ctl.announce("Resetting stored offset ...")
    ctl.call("reset_stream_offset", vhost=ctl.vhost, name=stream, reference=reference)


def add_super_stream(
    ctl: CtlSession,
    name: str,
    *,
    partitions: str = "",
    binding_keys: str = "",
    routing_keys: str = "",
    max_length_bytes: str = "",
    max_age: str = "",
    stream_max_segment_size_bytes: str = "",
    leader_locator: str = "",
    initial_cluster_size: str = "",
) -> None:
    """Add a super stream, with 3 partitions unless told. An age is like PT10M30S or P5DT8H."""
    listed = binding_keys or routing_keys
    if listed and partitions:
        raise usage_error("give --partitions or --binding-keys, but not both")
    keys = [key.strip() for key in listed.split(",") if key.strip()]
    arguments = {
        "max-length-bytes": max_length_bytes and _bytes_in(max_length_bytes),
        "max-age": max_age and _seconds_in(max_age),
        "stream-max-segment-size-bytes": stream_max_segment_size_bytes
        and _bytes_in(stream_max_segment_size_bytes),
        "queue-leader-locator": leader_locator,
        "initial-cluster-size": initial_cluster_size,
    }
    ctl.announce("Adding a super stream ...")
    ctl.call_patiently(
        "Adding",
        "add_super_stream",
        vhost=ctl.vhost,
        name=name,
        keys=keys if listed else integer(partitions or "3", "--partitions"),
        arguments={key: value for key, value in arguments.items() if value},
    )
    ctl.conclude(f"Super stream {name} has been created")


def delete_super_stream(ctl: CtlSession, name: str) -> None:
    """Delete a super stream, with its partitions and their messages."""
    ctl.announce("Deleting a super stream ...")
    ctl.call_patiently("Deleting", "delete_super_stream", vhost=ctl.vhost, name=name)
    ctl.conclude(f"Super stream {name} has been deleted")


def stream_status(ctl: CtlSession, name: str) -> None:
    """Show each copy of a stream. The offsets, segments and readers are the leader's."""
    ctl.announce(f"Status of stream {name} ...")
    figures = ctl.call("stream_figures", vhost=ctl.vhost, name=name)
    rows = [
        row | figures | {"role": "writer"} if row["role"] == "leader" else row | {"role": "replica"}
        for row in replica_rows(ctl, name)
    ]
    ctl.show_rows(rows, ["role", "node", "state", "in_sync", "lacking", *figures])


def add_replica(ctl: CtlSession, name: str, node: str) -> None:
    """Give a stream a copy on that node."""
    ctl.announce(f"Adding a replica for stream {name} on node {node} ...")
    ctl.call_patiently("Adding", "add_member", vhost=ctl.vhost, name=name, member=node)


def delete_replica(ctl: CtlSession, name: str, node: str) -> None:
    """Remove a stream's copy from that node."""
    ctl.announce(f"Removing a replica of stream {name} on node {node} ...")
    ctl.call_patiently("Removing", "delete_member", vhost=ctl.vhost, name=name, member=node)


def restart_stream(ctl: CtlSession, name: str, *, preferred_leader_node: str = "") -> None:
    """Hand a stream to another of its copies. Its clients only pause."""
    ctl.announce(f"Restarting stream {name} ...")
    arguments = {"vhost": ctl.vhost, "name": name, "preferred": preferred_leader_node}
    leader = ctl.call_patiently("Handing over", "restart_stream", **arguments)
    ctl.conclude(f"{leader} leads stream {name}")


def _columns(asked: tuple[str, ...], default: str, others: str, verbose: bool) -> list[str]:
    return chosen_columns(asked, f"{default} {others}" if verbose else default, others)


def _rows(ctl: CtlSession, listing: Row) -> list[Row]:
    if listing["down"]:
        ctl.warn(f"left out, as they cannot be reached: {', '.join(listing['down'])}")
    return list(listing["rows"])


def _require(stream: str, reference: str) -> None:
    if not (stream and reference):
        raise usage_error("give both --stream and --reference")


def _bytes_in(text: str) -> str:
    from warrenmq.server.config.values import size

    try:
        return str(size(text))
    except ValueError as error:
        raise usage_error(str(error)) from None


def _seconds_in(text: str) -> str:
    match = _DURATION.fullmatch(text) if len(text) < 40 else None
    if match is None or not any(match.groups()):
        raise usage_error(f"'{text}' is not a duration, such as PT10M30S or P5DT8H")
    parts = zip(match.groups(), _SECONDS_IN, strict=True)
    return f"{sum(int(count or 0) * unit for count, unit in parts)}s"


VERBS: Final = (
    stream_status,
    add_replica,
    delete_replica,
    restart_stream,
    add_super_stream,
    delete_super_stream,
    list_stream_connections,
    list_stream_publishers,
    list_stream_consumers,
    list_stream_consumer_groups,
    list_stream_group_consumers,
    activate_stream_consumer,
    list_stream_tracking,
    reset_offset,
)
