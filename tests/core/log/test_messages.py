"""One queue's messages, against a dictionary."""

from random import Random

import pytest

from tests.core.log.lone_storage import LoneStorage, message
from warrenmq.core.log.messages.index import NO_ID
from warrenmq.core.log.messages.slots import PAGE_SLOTS, PERSISTENT
from warrenmq.core.log.ranges import ids_in

SPAN = 200 * PAGE_SLOTS


@pytest.mark.parametrize("seed", range(2))
def test_searches_and_removals_agree_with_a_plain_table(seed):
    random, messages, priorities = Random(seed), LoneStorage().storage.open(1, True).messages, {}
    for _ in range(120):
        start, priority = random.randrange(1, SPAN), random.choice([0, 1, 7, 200, 255])
        sent = message(b"", priority)
        for message_id in range(start, start + random.choice([1, 1, 30, 2 * PAGE_SLOTS])):
            messages.add(message_id, sent)
            priorities.setdefault(message_id, priority)
        if random.random() < 0.2:
            start = random.randrange(SPAN)
            gone = range(start, start + random.choice([5, PAGE_SLOTS, 30 * PAGE_SLOTS]))
            remaining = {key: value for key, value in priorities.items() if key not in gone}
            states = messages.remove_ranges([gone.start, gone.stop])
            assert bool(states & PERSISTENT) == (len(remaining) < len(priorities))
            priorities = remaining
        for lowest, highest in random.sample([(0, 0), (1, 1), (3, 3), (7, 7), (200, 255)], 2):
            first = random.choice([1, random.randrange(SPAN)])
            fitting = (n for n, p in priorities.items() if n >= first and lowest <= p <= highest)
            assert messages.find(first, lowest, highest) == min(fitting, default=NO_ID)
    assert ids_in(messages.held()) == sorted(priorities)
    assert messages.count == len(priorities)
    assert messages.weight == len(priorities) * sent.weight
