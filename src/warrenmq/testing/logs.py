"""What a failed test shows of its nodes."""

from collections.abc import Iterable
from typing import Final

from warrenmq.server.process import NodeProcess

# About a hundred lines: a node's start and a failover, without burying the failure itself.
SHOWN_CHARACTERS: Final = 8000


def log_tails(nodes: Iterable[NodeProcess]) -> list[tuple[str, str]]:
    """A title and the end of the log, for each node."""
    return [(f"log of {node.name}", node.log()[-SHOWN_CHARACTERS:]) for node in nodes]
