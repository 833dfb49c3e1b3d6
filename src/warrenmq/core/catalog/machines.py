"""Machines and their cores. Each core is a node, and its name says which machine it is on.

The first core has the machine's own name. The second core of `rabbit@mq1` is `rabbit~2@mq1`, which
no operator can give to a node.
"""

from collections.abc import Iterable
from typing import Final

CORE_MARK: Final = "~"
FIRST_CORE: Final = 1


def core_name(machine: str, number: int) -> str:
    prefix, at, host = machine.partition("@")
    return machine if number == FIRST_CORE else f"{prefix}{CORE_MARK}{number}{at}{host}"


def is_first_core(node: str) -> bool:
    return CORE_MARK not in node


def machine_of(node: str) -> str:
    if CORE_MARK not in node:
        return node
    prefix, _, rest = node.partition(CORE_MARK)
    _, at, host = rest.partition("@")
    return prefix + at + host


def core_number(node: str) -> int:
    if CORE_MARK not in node:
        return FIRST_CORE
    return int(node.partition(CORE_MARK)[2].partition("@")[0])


def cores_among(nodes: Iterable[str], of: str) -> list[str]:
    """Those that are on the same machine as the node `of`, the first core first."""
    machine = machine_of(of)
    return sorted([node for node in nodes if machine_of(node) == machine], key=core_number)


def machines_among(nodes: Iterable[str]) -> set[str]:
    return {machine_of(node) for node in nodes}
