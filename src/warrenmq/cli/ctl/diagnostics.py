"""`warrenctl`'s verbs that look into one node, mostly from rabbitmq-diagnostics."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Final

from warrenmq.admin.compatibility import DAYS_IN
from warrenmq.cli.ctl import access, checks, connections, feature_flags, nodes, parameters, topology
from warrenmq.cli.ctl.output import printable
from warrenmq.cli.ctl.session import CtlSession, failure, integer, size_writer, usage_error
from warrenmq.server.links.cookie import find_cookie


def memory_breakdown(ctl: CtlSession, *, unit: str = "gb") -> None:
    """Show what the messages of the node's queues take, and what all else does."""
    sized = size_writer(unit)
    ctl.announce(f"Reporting memory breakdown on node {ctl.name}...")
    parts = ctl.call("memory_breakdown")
    total = sum(parts.values()) or 1
    facts = {
        name: {"bytes": size, "percentage": round(100 * size / total, 2)}
        for name, size in sorted(parts.items(), key=lambda part: -part[1])
    }
    lines = [
        f"{name}: {sized(part['bytes'])} ({part['percentage']}%)" for name, part in facts.items()
    ]
    ctl.show(facts, lines)


def list_cluster_events(ctl: CtlSession) -> None:
    """List the last hour's failovers, alarms, and nodes that came or went."""
    ctl.announce(f"Listing the cluster's events as node {ctl.name} has them ...")
    rows = ctl.call("list_cluster_events")
    for row in rows:
        at = datetime.fromtimestamp(row["timestamp"] / 1000, UTC)
        row["time"] = at.isoformat(timespec="seconds")
    ctl.show_rows(rows, ["time", "kind", "node", "text"])


def set_log_level(ctl: CtlSession, level: str) -> None:
    """Set the level of the node's logs, until its process ends."""
    ctl.announce(f'Setting log level to "{level}" ...')
    ctl.call("set_log_level", level=level)


def log_location(ctl: CtlSession, *, all_: bool = False) -> None:
    """Show where the node logs to."""
    ctl.announce(f"Log file location(s) on node {ctl.name} ...")
    paths = ctl.call("log_location")
    # A file comes after the console, and is what scripts want.
    shown = paths if all_ else paths[-1:]
    ctl.show({"result": "ok", "paths": shown}, list(map(printable, shown)))


def log_tail(ctl: CtlSession, *, number: str = "50") -> None:
    """Print the last lines of the node's log file."""
    count = integer(number, "the number of lines")
    ctl.announce(f"Last {count} log lines on node {ctl.name} ...")
    lines = ctl.call("log_tail", count=count)
    ctl.show(lines, list(map(printable, lines)))


def rotate_logs(ctl: CtlSession) -> None:
    """Succeed if the node answers. It reopens a log file that was moved without being told."""
    ctl.call("is_running")


def erlang_cookie_sources(ctl: CtlSession) -> None:
    """Show where this tool finds the cookie, and never the cookie itself."""
    is_given = bool(ctl.erlang_cookie)
    source = "--erlang-cookie" if is_given else find_cookie(ctl.cookie_file, create=False).source
    ctl.show({"result": "ok", "source": source}, [printable(f"Cookie source: {source}")])


def list_node_auth_attempt_stats(ctl: CtlSession) -> None:
    """List how many logins the node has accepted and refused, by protocol."""
    ctl.announce(f'Listing authentication attempts for node "{ctl.name}" ...')
    columns = ["protocol", "auth_attempts", "auth_attempts_failed", "auth_attempts_succeeded"]
    ctl.show_rows(ctl.call("list_login_attempts"), columns)


def reset_node_auth_attempt_metrics(ctl: CtlSession) -> None:
    """Set those counts to zero."""
    ctl.announce(f"Reset auth attempt metrics on node {ctl.name} ...")
    ctl.call("reset_login_attempts")


def certificates(ctl: CtlSession) -> None:
    """List the certificates of the node's listeners, and when they expire."""
    ctl.announce(f"Certificates of node {ctl.name} ...")
    ctl.show_rows(ctl.call("list_certificates"), ["certfile", "expires_on"])


def check_certificate_expiration(
    ctl: CtlSession, *, within: str = "4", unit: str = "weeks"
) -> None:
    """Fail if one of them expires within that many days, weeks, months or years."""
    if unit.lower() not in DAYS_IN:
        raise usage_error(f"the unit must be one of {', '.join(DAYS_IN)}, not '{unit}'")
    days = integer(within, "the period") * DAYS_IN[unit.lower()]
    expiring = [
        f"{each['certfile']} expires on {each['expires_on']}"
        for each in ctl.call("list_certificates")
        if (datetime.fromisoformat(each["expires_on"]) - datetime.now(UTC)).days < days
    ]
    if expiring:
        raise failure("\n".join(expiring))
    ctl.conclude(f"No certificates are expiring within {within} {unit}")


def node_health_check(ctl: CtlSession) -> None:
    """The same as check_running, for old probes."""
    checks.check_running(ctl)


def report(ctl: CtlSession) -> None:
    """Print the status and every listing, for a bug report."""
    if ctl.wants_json:
        raise usage_error("a report is text: ask each listing for its JSON")
    for verb in (
        nodes.status,
        nodes.cluster_status,
        feature_flags.list_feature_flags,
        memory_breakdown,
        connections.list_connections,
        connections.list_channels,
    ):
        verb(ctl)
        print()
    for vhost in ctl.call("list_vhosts"):
        inside = replace(ctl, chosen_vhost=vhost["name"])
        topology.list_queues(inside, "name type state messages consumers leader mirrors policy")
        for listing in (
            topology.list_exchanges,
            topology.list_bindings,
            access.list_permissions,
            topology.list_policies,
            parameters.list_parameters_without_secrets,
        ):
            print()
            listing(inside)
        print()


VERBS: Final = (
    memory_breakdown,
    list_cluster_events,
    set_log_level,
    log_location,
    log_tail,
    rotate_logs,
    erlang_cookie_sources,
    list_node_auth_attempt_stats,
    reset_node_auth_attempt_metrics,
    certificates,
    check_certificate_expiration,
    node_health_check,
    report,
)
