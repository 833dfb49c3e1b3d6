"""`warrenctl`'s verbs for replicas and rolling upgrades, from rabbitmq-queues and -upgrade."""

from typing import Final

from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, failure, usage_error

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
    """Spread the leaders of replicated queues: all, classic or quorum."""
    if kind not in ("all", "classic", "quorum"):
        raise usage_error(f"the kind of queue must be all, classic or quorum, not '{kind}'")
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
    ctl.show_rows(_replicas(ctl, queue), ["node", "role", "state", "in_sync", "lacking"])


def sync_queue(ctl: CtlSession, queue: str) -> None:
    """Wait until a queue's running mirrors have caught up, which they do unasked."""
    ctl.announce(f"Synchronising queue '{queue}' in vhost '{ctl.vhost}' ...")

    def what_remains() -> str | None:
        return ", ".join(
            f"{row['node']} lacks {row['lacking'] or 'some'} messages"
            for row in _replicas(ctl, queue)
            if row["state"] == "running" and not row["in_sync"]
        )

    ctl.wait("the mirrors", what_remains)


def check_if_node_is_quorum_critical(ctl: CtlSession) -> None:
    """Fail if a quorum queue would stop without this node."""
    _check_critical(ctl, quorum=True)


def check_if_node_is_mirror_sync_critical(ctl: CtlSession) -> None:
    """Fail if a mirrored queue would stop without this node."""
    _check_critical(ctl, quorum=False)


def await_online_quorum_plus_one(ctl: CtlSession) -> None:
    """Wait until no quorum queue would."""
    ctl.wait("the replicas", lambda: _critical(ctl, quorum=True))


def await_online_synchronized_mirror(ctl: CtlSession) -> None:
    """Wait until no mirrored queue would."""
    ctl.wait("the mirrors", lambda: _critical(ctl, quorum=False))


def _replicas(ctl: CtlSession, name: str) -> list[Row]:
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
    queues = ctl.call("critical_queues", quorum=quorum)
    names = [f"'{each['name']}' in vhost '{each['vhost']}'" for each in queues[:_QUEUES_NAMED]]
    return f"{len(queues)} queues depend on {ctl.name}: {', '.join(names)}" if queues else None


VERBS: Final = (
    drain,
    revive,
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
)
