"""How the limits, and a comparison with another build, are judged."""

import math
from dataclasses import replace

import pytest

from benchmarks.against import Pairs
from benchmarks.limits.trial import Figure, Outcome

GOOD = Outcome([0.01, 0.09], [3.0, 199.0], Figure("Written", 2.0, "times", 3), is_complete=True)


@pytest.mark.parametrize(
    "miss",
    [
        {"longest_waits": [0.01, 0.1]},
        {"growths_mib": [200.0, 3.0]},
        {"figure": Figure("Written", 3.0, "times", 3)},
        {"figure": Figure("Released after", math.inf, "s", 3)},
        {"is_complete": False},
    ],
)
def test_one_miss_on_one_node_fails_a_case(miss):
    assert GOOD.holds
    assert not replace(GOOD, **miss).holds


@pytest.mark.parametrize(
    ("unit", "ours", "verdict"),
    [
        ("/s", [80, 90, 85], "worse"),
        ("s", [80, 90, 85], "better"),
        ("MiB", [110, 111, 110], "worse"),
        ("/s", [80, 101, 85], "within noise"),
        ("MiB", [102, 102, 102], "within noise"),
        ("s", [500], "too few rounds"),
    ],
)
def test_a_build_differs_only_if_every_round_shows_it(unit, ours, verdict):
    assert Pairs("row", unit, ours, [100] * len(ours)).verdict == verdict


def test_the_builds_take_turns_at_going_first():
    pairs, runs = Pairs("row", "s"), iter(range(4))
    for _ in range(2):
        pairs.add_round(runs.__next__, runs.__next__)
    assert (pairs.ours, pairs.theirs) == ([0, 3], [1, 2])
