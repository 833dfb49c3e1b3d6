"""How many file descriptors clients may take."""

import os
import resource
import sys
from typing import Final

# File descriptors that clients may not take, so that the disk, the other nodes and warrenctl
# always find one. Under a very low limit it is half of them.
RESERVED_FILES: Final = 128


def first_reserved() -> int:
    """A new descriptor is the lowest that is free, so its number tells how many are taken."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    return max(limit - RESERVED_FILES, limit // 2)


def only_reserved_left() -> bool:
    """Costs the same however many are open, unlike counting them."""
    try:
        lowest_free = os.open(os.devnull, os.O_RDONLY)
    except OSError:
        return True
    os.close(lowest_free)
    return lowest_free >= first_reserved()
