"""`warrenctl`'s verbs for the members of quorum queues, from rabbitmq-queues."""

from typing import Final

from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, failure, usage_error

_QUEUES_NAMED: Final = 10


def add_member(ctl: CtlSession, queue: str, node: str, *, membership: str = "promotable") -> None:
    """Give a quorum queue a replica on that node."""
    _check_membership(membership)
    ctl.announce(f"Adding a replica for queue {queue} on node {node} ...")
    ctl.call_patiently("Adding", "add_member", vhost=ctl.vhost, name=queue, member=node)


def delete_member(ctl: CtlSession, queue: str, node: str) -> None:
    """Remove a quorum queue's replica from that node."""
    ctl.announce(f"Removing a replica of queue {queue} on node {node} ...")
    ctl.call_patiently("Removing", "delete_member", vhost=ctl.vhost, name=queue, member=node)


def grow(
    ctl: CtlSession,
    node: str,
    strategy: str,
    *,
    vhost_pattern: str = "",
    queue_pattern: str = "",
    membership: str = "promotable",
    errors_only: bool = False,
) -> None:
    """Add that node to all quorum queues, or to those with an even number of members."""
    if strategy not in ("all", "even"):
        raise usage_error(f"the strategy must be all or even, not '{strategy}'")
    _check_membership(membership)
    ctl.announce(f"Growing {strategy} quorum queues on {node} ...")
    patterns = {"vhost_pattern": vhost_pattern, "queue_pattern": queue_pattern}
    rows = ctl.call_patiently("Adding", "grow", member=node, strategy=strategy, **patterns)
    _show_results(ctl, rows, errors_only)


def shrink(ctl: CtlSession, node: str, *, errors_only: bool = False) -> None:
    """Remove that node from all quorum queues."""
    ctl.announce(f"Shrinking quorum queues on {node} ...")
    _show_results(ctl, ctl.call_patiently("Removing", "shrink", member=node), errors_only)


def check_if_new_quorum_queue_replicas_have_finished_initial_sync(ctl: CtlSession) -> None:
    """Fail while a quorum queue's replica on this node is being filled."""
    ctl.announce(f"Checking if node {ctl.name} has quorum queue replicas that are syncing ...")
    if queues := ctl.call("syncing_replicas"):
        names = (f"'{each['name']}' in vhost '{each['vhost']}'" for each in queues[:_QUEUES_NAMED])
        raise failure(f"{len(queues)} replicas on {ctl.name} are syncing: {', '.join(names)}")
    ctl.conclude(f"Node {ctl.name} reported no quorum queue replicas that are syncing")


def _check_membership(membership: str) -> None:
    """Either way, a new member counts from when it has caught up."""
    if membership not in ("promotable", "voter"):
        raise usage_error(f"the membership must be promotable or voter, not '{membership}'")


def _show_results(ctl: CtlSession, rows: list[Row], errors_only: bool) -> None:
    failed = [row for row in rows if row["result"] != "ok"]
    ctl.show_rows(failed if errors_only else rows, ["vhost", "name", "size", "result"])
    if failed:
        raise failure(f"{len(failed)} of {len(rows)} queues failed")


VERBS: Final = (
    add_member,
    delete_member,
    grow,
    shrink,
    check_if_new_quorum_queue_replicas_have_finished_initial_sync,
)
