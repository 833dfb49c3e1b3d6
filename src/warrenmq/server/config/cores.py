"""How many cores a node uses."""

import os
import sys
from typing import Final

from warrenmq.server import cgroups
from warrenmq.server.config import values

# Every core has a link to every other in the cluster, and a cluster port below etcd's.
CORES_MAX: Final = 32


def core_count(value: str) -> int:
    """A number, or `auto` for as many as this process may keep busy."""
    if value.lower() == "auto":
        return _available_cores()
    try:
        count = values.integer(1, CORES_MAX)(value)
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None
    if count > 1 and sys.platform != "linux":
        raise ValueError("only Linux shares a port's connections among several cores")
    return count


def _available_cores() -> int:
    if sys.platform != "linux":
        return 1
    count = min(len(os.sched_getaffinity(0)), CORES_MAX)
    # Rounded down: past its quota a group is paused whole, heartbeats and all.
    return max(1, min(count, int(cgroups.cpu_quota() or count)))
