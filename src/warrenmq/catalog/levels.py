"""Feature levels: what a cluster may send and store, given the oldest release that it may hold."""

from typing import Final

# Release 0.1.0. A catalog without a `FeatureLevel` record is at this level.
LEVEL_0_1: Final = 1
LEVEL_0_2: Final = 2
TOP_LEVEL: Final = LEVEL_0_2
