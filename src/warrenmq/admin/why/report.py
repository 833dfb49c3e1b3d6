"""The answer to "why is this queue not moving?"."""

from collections.abc import Iterator
from typing import Final

from msgspec import to_builtins
from msgspec.structs import replace

from warrenmq.admin.queues import seconds_of
from warrenmq.admin.reach import Action, Row, running
from warrenmq.admin.why.bridge_causes import bridge_causes
from warrenmq.admin.why.cluster_causes import alarm_causes, replica_causes
from warrenmq.admin.why.consumer_causes import consumer_causes
from warrenmq.admin.why.evidence import Evidence, gather
from warrenmq.admin.why.findings import SEVERITIES, Finding, counted, duration, holds, listed
from warrenmq.admin.why.queue_causes import message_causes, setting_causes
from warrenmq.core.catalog.checks import require_queue, require_vhost
from warrenmq.server.node import NodeServer


async def why(node: NodeServer, vhost: str, name: str, user: str | None = None) -> Row:
    """With `user`, it leaves out what only those who monitor may see. It changes nothing."""
    catalog = running(node).catalog
    require_vhost(catalog, vhost)
    evidence = await gather(node, require_queue(catalog, vhost, name), user)
    findings, status, holders = (
        findings_in(evidence, user is None),
        evidence.status,
        evidence.holders,
    )
    return {
        "name": name,
        "vhost": vhost,
        "summary": findings[0].title if findings else _all_clear(evidence),
        "contents": _contents(evidence),
        "findings": to_builtins(findings),
        "oldest_message_age": seconds_of(status.oldest_age_ms) if status else None,
        "consumer_count": status.consumers if status else None,
        "consumers": to_builtins(holders.consumers),
        "holder_count": holders.holding_count,
        "holders": [to_builtins(each) | {"text": holds(each)} for each in holders.holding],
        "unreachable": evidence.unreachable,
    }


def findings_in(evidence: Evidence, shows_errors: bool) -> list[Finding]:
    """The gravest first, and among equals a cause before its effects."""
    findings = [
        *_of_parts(evidence, shows_errors),
        *alarm_causes(evidence),
        *bridge_causes(evidence, shows_errors),
        *consumer_causes(evidence),
        *setting_causes(evidence),
    ]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def _of_parts(evidence: Evidence, shows_errors: bool) -> Iterator[Finding]:
    """Each cause once, however many partitions have it."""
    by_cause: dict[str, list[tuple[int, Finding]]] = {}
    for part in evidence.parts:
        found = list(replica_causes(evidence, part, shows_errors))
        if part.condition is not None:
            found += message_causes(evidence.settings, part.condition)
        for finding in found:
            by_cause.setdefault(finding.cause, []).append((part.number, finding))
    for (number, finding), *others in by_cause.values():
        if not evidence.queue.partitions:
            yield finding
            continue
        numbers = listed([str(other) for other, _ in others])
        also = f" Likewise partition{'s' if others[1:] else ''} {numbers}." if others else ""
        yield replace(
            finding,
            title=finding.title.replace("The queue", "A partition"),
            detail=f"Partition {number}: {finding.detail}{also}",
        )


def _all_clear(evidence: Evidence) -> str:
    if evidence.unreachable:
        return "Nothing holds this queue up, as far as the nodes that answer can tell"
    return "Nothing holds this queue up"


def _contents(evidence: Evidence) -> str:
    status = evidence.status
    if status is None:
        return "What it holds is not known while no leader answers."
    consumers = counted(status.consumers, "consumer")
    if status.stream is not None and status.ready:
        offsets = f"offsets {status.stream.first_offset:,} to {status.stream.committed_offset:,}"
        return f"It is a stream with {offsets}, and has {consumers}."
    text = f"It has {status.ready:,} ready, {status.unacked:,} unacknowledged and {consumers}."
    if not (status.ready or status.unacked or status.dead_letters):
        text = f"It is empty, and has {consumers}."
    if status.oldest_age_ms is not None:
        text += f" Its oldest message is {duration(status.oldest_age_ms)} old."
    if status.partitions_down:
        text += f" That leaves out {counted(status.partitions_down, 'partition')} with no leader."
    return text


ACTIONS: Final[tuple[Action, ...]] = (why,)
