"""The causes that lie with the cluster: alarms, and a queue's leader and replicas."""

from collections.abc import Iterator

from warrenmq.admin.why.evidence import Evidence, PartEvidence
from warrenmq.admin.why.findings import Finding, counted, listed


def alarm_causes(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.alarms:
        return
    shortages = [
        f"{node} is low on {' and '.join(names)}" for node, names in sorted(evidence.alarms.items())
    ]
    yield Finding(
        "alarm",
        "stopped",
        "An alarm blocks all publishers",
        f"{listed(shortages)}. Until that clears, no node takes messages. Consumers go on.",
        "Drain or purge long queues, free some of what is short, or change the limit "
        "(set_vm_memory_high_watermark, set_disk_free_limit).",
    )


def replica_causes(evidence: Evidence, part: PartEvidence, shows_errors: bool) -> Iterator[Finding]:
    condition = part.condition
    if part.suspensions:
        reasons = f" {next(iter(part.suspensions.values()))}." if shows_errors else ""
        yield Finding(
            "suspended",
            "stopped",
            "The queue is suspended",
            f"Its work keeps failing on {listed(sorted(part.suspensions))}.{reasons}",
            "See that node's log, and undo any recent change of policy. The queue keeps its "
            "messages, and is tried again by itself.",
        )
    elif condition is None:
        yield _no_leader(evidence, part)
    elif condition.is_cut_off:
        yield Finding(
            "leader_cut_off",
            "stopped",
            "The leader is cut off",
            f"{part.leader} reaches neither its mirrors nor a majority of the voters. Another node "
            "may lead by now, so it delivers nothing.",
            "Start the nodes that are down, or mend the network. See cluster_status.",
        )
    elif part.absent and not (part.can_spare_absent and evidence.can_change_catalog):
        yield _too_few_replicas(part)
    elif condition.is_taking_over:
        yield _failing_over(f"{part.leader} waits to hear what the other nodes' clients hold.")
    elif behind := sorted({*part.behind, *part.absent}):
        lacking = sum(condition.status.catching_up.values())
        filling = f" Mirrors being filled lack {counted(lacking, 'message')}." if lacking else ""
        yield Finding(
            "replicas_behind",
            "note" if lacking else "warning",
            "Not every replica is in sync",
            f"The queue goes on without {listed(behind)}, so it can take fewer failures.{filling}",
            "Start any node that is down. A mirror catches up by itself while the queue runs.",
        )
    if hung := [name for name in part.in_sync if name in evidence.hung_disks]:
        yield Finding(
            "disk_hung",
            "stopped",
            "A disk does not answer",
            f"Nothing persistent is confirmed or delivered while the queue needs {listed(hung)}.",
            "Mend that disk. If enough other replicas are in sync, the queue moves on by itself.",
        )


def _no_leader(evidence: Evidence, part: PartEvidence) -> Finding:
    if part.has_successor and evidence.can_change_catalog:
        return _failing_over("A replica that has every message is taking over.")
    if part.has_successor:
        detail = "A replica could take over, but that needs a majority of the cluster's voters."
        advice = "Start the nodes that are down, or mend the network. See cluster_status."
    else:
        detail = f"Its messages are on {listed(part.in_sync)}, and no such replica can lead now."
        advice = (
            f"Start {listed(part.in_sync)}, or mend the network. If a node is gone for good, "
            "forget_cluster_node goes on without it, and loses what only it had."
        )
    return Finding("no_leader", "stopped", "The queue has no leader", detail, advice)


def _failing_over(detail: str) -> Finding:
    advice = "Wait: this takes a few seconds at most. If it lasts, see the nodes' logs."
    return Finding("failing_over", "warning", "A new leader is starting", detail, advice)


def _too_few_replicas(part: PartEvidence) -> Finding:
    present = len(part.in_sync) - len(part.absent)
    if part.can_spare_absent:
        need = "Going on without it needs a majority of the cluster's voters."
    elif present >= part.floor:
        need = "The replicas that are left are all in one zone."
    else:
        need = f"The queue needs {part.floor} replicas in sync, and has {present}."
    return Finding(
        "too_few_replicas",
        "stopped",
        "Too few replicas are in sync",
        f"No new message is confirmed or delivered without {listed(part.absent)}. {need}",
        f"Start {listed(part.absent)}, or mend the network. If a node is gone for good, "
        "forget_cluster_node goes on without it.",
    )
