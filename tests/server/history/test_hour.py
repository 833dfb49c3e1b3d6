"""The bounds of the hour that each node keeps, and how two nodes' hours are merged."""

from warrenmq.server.history.events import EVENTS_MAX, ClusterEvent, ClusterEvents
from warrenmq.server.history.samples import (
    OTHER_VHOSTS,
    STEP_MS,
    STEPS_KEPT,
    VHOSTS_MAX,
    Sample,
    Samples,
    encode_figures,
)


def samples_of(*nodes):
    samples = Samples()
    for node in nodes:
        samples.add(Sample(node, 7, encode_figures({"/": (1.0, 0.0, 10, 1)})), now=7)
    return samples


def test_only_an_hour_is_kept_whatever_a_peers_clock_says():
    samples = Samples()
    for step in range(2 * STEPS_KEPT):
        for skew in (0, -5 * STEPS_KEPT, 5 * STEPS_KEPT):
            samples.add(Sample("a", step + skew, encode_figures({})), now=step)
        samples.forget_old(step)
    assert samples.steps() == list(range(STEPS_KEPT, 2 * STEPS_KEPT))


def test_the_quieter_of_many_vhosts_count_only_in_the_total():
    by_vhost = {f"v{n}": (0.0, 0.0, n, 0) for n in range(10 * VHOSTS_MAX)}
    samples = Samples()
    samples.add(Sample("a", 1, encode_figures(by_vhost)), now=1)
    assert samples.total(1, {*by_vhost, OTHER_VHOSTS})[2] == sum(range(10 * VHOSTS_MAX))
    assert samples.total(1, {"v1", "v300"})[2] == 300


def test_the_sides_of_a_partition_end_up_with_each_others_samples():
    left = samples_of("a", "b")
    for peer in "cd":
        for of_step in samples_of("c", "d").beyond(left.holdings(), peer):
            for sample in of_step:
                left.add(sample, now=7)
    assert left.total(7, {"/"}) == (4.0, 0.0, 40, 4)


def test_events_are_bounded_in_number_and_age():
    events = ClusterEvents()
    for at in range(2 * EVENTS_MAX):
        events.add(ClusterEvent(at, "node_down", "a"))
    assert [each.wall_ms for each in events.oldest_first] == [*range(EVENTS_MAX, 2 * EVENTS_MAX)]
    events.forget_old(STEPS_KEPT * STEP_MS + 2 * EVENTS_MAX - 2)
    assert len(events.oldest_first) == 1


def test_what_two_peers_saw_is_one_event_and_a_flapping_alarm_is_many():
    events = ClusterEvents()
    alarms = [ClusterEvent(at, "alarm_set", "b", "disk") for at in (100, 600)]
    events.adopt([ClusterEvent(1_000, "node_down", "a"), alarms[0]])
    events.adopt([ClusterEvent(1_400, "node_down", "a"), *alarms])
    assert [each.text(()) for each in events.oldest_first] == [
        *["b raised its disk alarm"] * 2,
        "a went down",
    ]


def test_a_failover_counts_only_the_queues_that_the_reader_may_see():
    event = ClusterEvent(0, "failover", "a")
    for vhost in ("mine", "theirs", "theirs"):
        event.count_queue(vhost)
    assert event.text({"mine"}) == "1 queue failed over from a"
    assert event.text({"other"}) is None
