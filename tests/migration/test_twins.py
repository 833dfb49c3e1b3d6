"""What a live migration declares and deletes, and which way it carries messages."""

from itertools import product

import pytest

from warrenmq.client.requests import QueueDepth
from warrenmq.migration.live.direction import OLD_SIDE_MAX_MESSAGES, messages_to_carry
from warrenmq.migration.live.topology import (
    STAND_IN,
    TWIN_MARK,
    BindingKey,
    ListedExchange,
    VhostTopology,
)
from warrenmq.migration.live.twins import GRACE_SECONDS, NEW, OLD, TwinPlanner
from warrenmq.migration.source import SourceQueue

WORK = SourceQueue("/", "work")
BOX = SourceQueue("/", "box", auto_delete=True)
TWIN = SourceQueue("/", "box", auto_delete=True, arguments={TWIN_MARK: True})
BOUND = BindingKey("news", "work", True)
CONSUMED = {"work": QueueDepth(0, 1), "box": QueueDepth(0, 1)}


def side(*things, exchanges=("news",)):
    queues = [each for each in things if isinstance(each, SourceQueue)]
    bindings = {each: "~" for each in things if isinstance(each, BindingKey)}
    return VhostTopology(queues, [ListedExchange(name, "fanout") for name in exchanges], bindings)


def steps(old, new, depths=({}, {}), before=None):
    """Those that are taken at once, and those after the grace."""
    planner = TwinPlanner()
    if before is not None:
        planner.remember(before, before)
    return [planner.plan((old, new), depths, now).steps for now in (0, GRACE_SECONDS)]


def test_what_one_side_gains_the_other_gets_in_order():
    at_once, _ = steps(side(exchanges=()), side(BOUND, WORK))
    expected = [ListedExchange("news", "fanout"), WORK, BOUND]
    assert at_once == [(OLD, each, False) for each in expected]


def test_an_auto_delete_queue_takes_its_twin_with_it_after_the_grace():
    assert steps(side(BOX), side())[0] == [(NEW, TWIN, False)]
    # Also for a command that has just started, and knows it only by its mark.
    assert steps(side(), side(TWIN)) == [[], [(NEW, TWIN, True)]]


def test_so_does_the_durable_queue_of_a_link():
    buffer = SourceQueue("/", "shovel:pull:a2dc")
    assert steps(side(), side(buffer), before=side(buffer)) == [[], [(NEW, buffer, True)]]


def test_a_twin_that_a_client_has_moved_to_is_the_original_now():
    assert steps(side(), side(TWIN), ({}, CONSUMED), side(BOX))[1] == [(OLD, TWIN, False)]


@pytest.mark.parametrize(("depth", "returns"), [((0, 0), False), ((1, 0), True), ((0, 1), True)])
def test_a_permanent_queue_is_never_deleted_and_returns_only_if_used(depth, returns):
    depths = ({}, {"work": QueueDepth(*depth)})
    assert steps(side(), side(WORK), depths, side(WORK))[1] == [(OLD, WORK, False)] * returns


def test_an_unbind_is_repeated_unless_the_consumers_are_all_on_the_other_side():
    old, new = side(WORK), side(WORK, BOUND)
    assert steps(old, new, (CONSUMED, {}), new) == [[], [(NEW, BOUND, True)]]
    assert steps(old, new, ({}, CONSUMED), new)[0] == [(OLD, BOUND, False)]


def test_the_bindings_of_a_queue_that_was_lost_come_back_with_it():
    both = side(WORK, BOUND)
    at_once, _ = steps(side(), both, ({}, {"work": QueueDepth(1, 0)}), both)
    assert at_once == [(OLD, WORK, False), (OLD, BOUND, False)]


def test_a_stand_in_has_its_queues_bindings_and_lifetime():
    private = SourceQueue("/", "work", exclusive=True)
    (_, stand_in, _), binding = steps(side(private, BOUND), side())[0]
    bound = BOUND._replace(destination=f"{STAND_IN}work")
    assert (stand_in.name, binding) == (bound.destination, (NEW, bound, False))
    assert steps(side(private, BOUND), side(stand_in, bound))[1] == []
    assert steps(side(private), side(stand_in, bound))[0] == [(NEW, bound, True)]
    assert steps(side(), side(stand_in, bound))[0] == [(NEW, stand_in, True)]


def carried(old, new, queue=WORK, unattended=60, has_clients=True):
    return messages_to_carry(queue, QueueDepth(*old), QueueDepth(*new), unattended, has_clients)


def test_messages_come_to_rest_while_no_client_does_anything():
    for old, new, old_consumers, new_consumers in product(*[(0, 1, 2, 3, 9999)] * 2, *[(0, 1)] * 2):
        count = carried((old, old_consumers), (new, new_consumers))
        assert -new <= count <= old
        assert carried((old - count, old_consumers), (new + count, new_consumers)) == 0


def test_the_old_side_gets_no_more_than_its_consumers_need():
    assert carried((5, 1), (10**6, 0)) == 5 - OLD_SIDE_MAX_MESSAGES


def test_a_single_active_consumer_shares_no_backlog():
    queue = SourceQueue("/", "work", arguments={"x-single-active-consumer": True})
    assert (carried((10, 1), (0, 1)), carried((10, 1), (0, 1), queue)) == (5, 0)


def test_without_consumers_only_a_backlog_moves_before_the_last_client_has_left():
    delay = SourceQueue("/", "d", arguments={"x-message-ttl": 9, "x-dead-letter-exchange": ""})
    assert (carried((7, 0), (0, 0)), carried((7, 0), (0, 0), unattended=1)) == (7, 0)
    for queue in (BOX, delay):
        assert carried((7, 0), (0, 0), queue) == 0
        assert carried((7, 0), (0, 0), queue, has_clients=False) == 7
