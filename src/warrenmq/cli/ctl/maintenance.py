"""`warrenctl`'s verbs for replicas and rolling upgrades, from rabbitmq-queues and -upgrade."""

from typing import Final

from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, failure, usage_error
from warrenmq.core.errors import PreconditionFailedError

_QUEUES_NAMED: Final = 10


def drain(ctl: CtlSession) -> None:
    """Turn clients away, and hand the node's queues over to their mirrors."""
    ctl.announce(f"Will put node {ctl.name} into maintenance mode. It will serve no clients.")
    ctl.call("drain")

    def what_remains() -> str | None:
        moving = ctl.call("drain_progress")["moving"]
        return f"{moving} queues to go" if moving else None

    ctl.wait("the hand-over", what_remains)
    if staying := ctl.call("drain_progress")["staying"]:
        ctl.warn(f"{ctl.name} still leads {staying} queues that have no mirror to take them over")


def decommission(ctl: CtlSession) -> None:
    """Move the node's queues to the others, leave the cluster, and erase the node."""

    def what_remains() -> str | None:
        left = ctl.call("evacuate")
        return f"{left} queues to go" if left else None

    ctl.announce(f"Taking node {ctl.name} out of its cluster for good ...")
    was_running = ctl.call("is_running")
    if was_running:
        ctl.call("check_departure")
        ctl.call("drain")
        ctl.wait("the queues to move", what_remains)
    ctl.call_patiently("Stopping", "stop_app")
    try:
        ctl.call_patiently("Leaving", "decommission")
    except PreconditionFailedError:
        if was_running:
            ctl.call_patiently("Starting", "start_app")
        raise


def revive(ctl: CtlSession) -> None:
    """End maintenance. Queues come back with rebalance."""
    ctl.announce(f"Will put node {ctl.name} back into regular operating mode.")
    ctl.call("revive")


def suspend_listeners(ctl: CtlSession) -> None:
    """Take no new AMQP connections, and keep those that are open."""
    ctl.announce(f"Will suspend listeners on node {ctl.name}.")
    ctl.call("suspend_listeners")


def resume_listeners(ctl: CtlSession) -> None:
    """Take AMQP connections again."""
    ctl.announce(f"Will resume listeners on node {ctl.name}.")
    ctl.call("resume_listeners")


def rebalance(
    ctl: CtlSession, kind: str = "all", *, vhost_pattern: str = "", queue_pattern: str = ""
) -> None:
    """Spread the leaders of replicated queues: all, classic, quorum or stream."""
    if kind not in ("all", "classic", "quorum", "stream"):
        raise usage_error(f"the kind of queue must be all, classic, quorum or stream, not '{kind}'")
    ctl.announce(f"Re-balancing leaders of {kind} replicated queues ...")
    patterns = {"vhost_pattern": vhost_pattern, "queue_pattern": queue_pattern}
    ctl.show_rows(
        ctl.call_patiently("Moving", "rebalance", kind=kind, **patterns), ["node", "queues"]
    )


def post_upgrade(ctl: CtlSession) -> None:
    """The same as rebalance, for upgrade scripts."""
    rebalance(ctl)


def quorum_status(ctl: CtlSession, queue: str) -> None:
    """Show each replica of a queue, and how many messages it lacks."""
    ctl.announce(f"Status of the replicas of queue {queue} ...")
    ctl.show_rows(replica_rows(ctl, queue), ["node", "role", "state", "in_sync", "lacking"])


def sync_queue(ctl: CtlSession, queue: str) -> None:
    """Wait until a queue's running mirrors have caught up, which they do unasked."""
    ctl.announce(f"Synchronising queue '{queue}' in vhost '{ctl.vhost}' ...")

    def what_remains() -> str | None:
        return ", ".join(
            f"{row['node']} lacks {row['lacking'] or 'some'} messages"
            for row in replica_rows(ctl, queue)
            if row["state"] == "running" and not row["in_sync"]
        )

    ctl.wait("the mirrors", what_remains)


def check_if_node_is_quorum_critical(ctl: CtlSession) -> None:
    """Fail if a quorum queue, or the metadata store, would stop without this node."""
    _check_critical(ctl, quorum=True)


def check_if_node_is_mirror_sync_critical(ctl: CtlSession) -> None:
    """Fail if a mirrored queue would stop without this node."""
    _check_critical(ctl, quorum=False)


def check_for_quorum_queues_without_an_elected_leader(
    ctl: CtlSession, pattern: str = "", *, across_all_vhosts: bool = False
) -> None:
    """Fail if a quorum queue has no running leader."""
    ctl.announce(f"Checking for quorum queues without a leader on node {ctl.name} ...")
    found = ctl.call("leaderless_queues", pattern=pattern)
    if queues := [each for each in found if across_all_vhosts or each["vhost"] == ctl.vhost]:
        raise failure(f"{len(queues)} quorum queues have no leader: {_named(queues)}")
    ctl.conclude(f"Node {ctl.name} reported no quorum queues without a leader")


def await_online_quorum_plus_one(ctl: CtlSession) -> None:
    """Wait until neither would. A cluster with room for only one voter is not waited for."""

    def what_remains() -> str | None:
        critical = ctl.call("critical_queues", quorum=True)
        return _dependence(ctl, [each for each in critical if each.get("voters") != 1])

    ctl.wait("the replicas", what_remains)


def await_online_synchronized_mirror(ctl: CtlSession) -> None:
    """Wait until no mirrored queue would."""
    ctl.wait("the mirrors", lambda: _critical(ctl, quorum=False))


def replica_rows(ctl: CtlSession, name: str) -> list[Row]:
    queue = ctl.call("describe_queue", vhost=ctl.vhost, name=name)
    rows = []
    for node in queue["members"]:
        is_up = node in queue["online"]
        in_sync = is_up and node in (queue["leader"], *queue["synchronised_mirrors"])
        rows.append(
            {
                "node": node,
                "role": "leader" if node == queue["leader"] else "mirror",
                "state": "running" if is_up else "down",
                "in_sync": in_sync,
                "lacking": queue.get("catching_up", {}).get(node, 0 if in_sync else None),
            }
        )
    return rows


def _check_critical(ctl: CtlSession, quorum: bool) -> None:
    kind = "quorum" if quorum else "mirrored"
    ctl.announce(f"Checking if node {ctl.name} is critical for any {kind} queues ...")
    if problem := _critical(ctl, quorum):
        raise failure(problem)
    ctl.conclude(f"Node {ctl.name} reported no {kind} queues that depend on it")


def _critical(ctl: CtlSession, quorum: bool) -> str | None:
    return _dependence(ctl, ctl.call("critical_queues", quorum=quorum))


def _dependence(ctl: CtlSession, critical: list[Row]) -> str | None:
    queues = [each for each in critical if "voters" not in each]
    problems = [f"{len(queues)} queues depend on {ctl.name}: {_named(queues)}"] if queues else []
    if len(queues) < len(critical):
        problems.append(f"without {ctl.name}, no majority of the voters would be left")
    return "; ".join(problems) or None


def _named(queues: list[Row]) -> str:
    return ", ".join(f"'{q['name']}' in vhost '{q['vhost']}'" for q in queues[:_QUEUES_NAMED])


VERBS: Final = (
    drain,
    revive,
    decommission,
    suspend_listeners,
    resume_listeners,
    rebalance,
    post_upgrade,
    quorum_status,
    sync_queue,
    check_if_node_is_quorum_critical,
    await_online_quorum_plus_one,
    check_if_node_is_mirror_sync_critical,
    await_online_synchronized_mirror,
    check_for_quorum_queues_without_an_elected_leader,
)
