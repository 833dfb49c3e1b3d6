from collections import Counter
from random import Random

import pytest

from warrenmq.admin.rebalancing import balanced_leaders


def test_no_more_queues_move_than_must():
    leaders = balanced_leaders({queue: ["a", "b", "c"] for queue in range(10)})
    assert Counter(leaders.values()) == {"a": 4, "b": 3, "c": 3}


@pytest.mark.parametrize("seed", range(20))
def test_no_queue_is_left_where_a_move_would_help(seed):
    random = Random(seed)
    candidates = {queue: random.sample("abcde", random.randint(1, 3)) for queue in range(40)}
    leaders = balanced_leaders(candidates)
    load = Counter(leaders.values())
    for queue, nodes in candidates.items():
        assert leaders[queue] in nodes
        assert load[leaders[queue]] <= 1 + min(load[node] for node in nodes)
