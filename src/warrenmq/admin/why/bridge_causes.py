"""The causes that lie with a shovel or a link that consumes the queue."""

from collections.abc import Iterator

from warrenmq.admin.why.evidence import Evidence
from warrenmq.admin.why.findings import Finding


def bridge_causes(evidence: Evidence, shows_errors: bool) -> Iterator[Finding]:
    for bridge, obstacle in evidence.blocked_bridges[:1]:
        yield Finding(
            "bridge_blocked",
            "stopped",
            "A shovel or a link cannot pass its messages on",
            f"The {bridge} holds messages of this queue, and {obstacle}."
            if shows_errors
            else "It holds messages of this queue that its destination does not take.",
            "Make room at its destination, or clear the alarm there. It tries again by itself.",
        )
