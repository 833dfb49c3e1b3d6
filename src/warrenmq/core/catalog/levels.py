"""Feature levels: what a cluster may send and store, given the oldest release that it may hold."""

from typing import Final

# Release 0.1.0. A catalog without a `FeatureLevel` record is at this level.
LEVEL_0_1: Final = 1
LEVEL_0_2: Final = 2
TOP_LEVEL: Final = LEVEL_0_2

# The release that brought each level.
RELEASES: Final = {LEVEL_0_1: "0.1.0", LEVEL_0_2: "0.2.0"}
# Ends the refusal of what is above the cluster's level: "... needs ".
NEEDS_UPGRADE: Final = "every node upgraded, and all feature flags enabled"


def too_old(node: str, level: int) -> str:
    """Why a node that does not support `level` is kept out of a cluster that is at it."""
    return (
        f"{node} runs a release that is too old for this cluster, which is at feature level "
        f"{level}: upgrade it to WarrenMQ {RELEASES[level]} or later"
    )
