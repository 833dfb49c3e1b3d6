"""Partitioned queues, where order and timing are in the test's hands."""

from collections import Counter

import pytest
from msgspec.structs import replace

from tests.simulation.world import World
from warrenmq.core.catalog.commands.topology import MovePlacement
from warrenmq.core.errors import NotFoundError
from warrenmq.core.forwarding.partitioned.consuming import LOCAL_PER_REMOTE

KEYS = [f"key-{number}" for number in range(24)]
SINGLE_ACTIVE = {"x-single-active-consumer": True}


def partitioned(count=3, names="abc", policy=None, arguments=None, **options):
    world = World(names)
    if policy:
        world.set_policy(policy)
    world.declare("q", arguments={"x-partitions": count, **(arguments or {})}, **options)
    return world


def leaders(world):
    return [placement.leader for placement in world.placements("q")]


def depths(world):
    return [world[p.leader].queues.status_of(p.queue_id).ready for p in world.placements("q")]


def publish_keys(world, on="a", each=1):
    publisher = world.publisher(on)
    for key in KEYS:
        publisher.publish_confirmed("q", each, key=key)
    return publisher.sent


def test_partitions_and_their_mirrors_are_spread_evenly():
    world = partitioned(6, policy={"ha-mode": "exactly", "ha-params": 2})
    assert Counter(leaders(world)) == dict.fromkeys("abc", 2)
    mirrors = Counter(node for placement in world.placements("q") for node in placement.mirrors)
    assert mirrors == dict.fromkeys("abc", 2)


def test_messages_without_a_key_stay_on_their_node():
    world = partitioned(6)
    world.publisher("b").publish_confirmed("q", 10)
    assert depths(world) == [5 * (leader == "b") for leader in leaders(world)]


def test_a_node_that_leads_no_partition_avoids_one_that_is_down():
    world = partitioned(2, "abcde", on="d")
    down, up = leaders(world)
    outsider = next(name for name in "abc" if name != up)
    world.crash(down)
    world.run(50)
    world.publisher(outsider).publish_confirmed("q", 10)
    status = world.ask(outsider, "q", "inspect")
    assert (status.ready, status.partitions_down) == (10, 1)
    assert isinstance(world.ask(outsider, "q", "purge"), NotFoundError)


@pytest.mark.parametrize("prefetch", [1, 2, 7, 100])
def test_the_whole_prefetch_is_used_even_if_one_partition_has_all_the_messages(prefetch):
    world = partitioned()
    consumer = world.consumer("c", "q", prefetch)
    world.run(500)
    world.publisher("a").publish_confirmed("q", 150)
    world.run(500)
    assert len(consumer.bodies) == prefetch


def test_light_traffic_goes_to_each_consumer_in_turn():
    world = partitioned()
    consumers = [world.consumer(on, "q") for on in "abc"]
    world.run(500)
    world.publisher("a").publish_confirmed("q", 30)
    world.run(500)
    assert [len(consumer.bodies) for consumer in consumers] == [10, 10, 10]


def test_local_partitions_come_first_and_none_starves():
    world = partitioned()
    publishers = {on: world.publisher(on) for on in "abc"}
    backlog = {on: set(each.publish_confirmed("q", 200)) for on, each in publishers.items()}
    consumer = world.consumer("a", "q", prefetch=1)
    consumer.ack_from_now_on()
    world.run_until(lambda: len(consumer.bodies) == 600)
    first = set(consumer.bodies[: 10 * (LOCAL_PER_REMOTE + 1)])
    assert [len(first & backlog[on]) for on in "abc"] == [10 * LOCAL_PER_REMOTE, 5, 5]


def test_a_consumer_outlasts_a_partition_that_is_down_and_takes_it_up_again():
    world = partitioned(names="abc")
    consumer = world.consumer("a", "q", prefetch=1)
    stranded = world.publisher("c").publish_confirmed("q", 5)
    world.crash("c")
    flowing = world.publisher("b").publish_confirmed("q", 5)
    consumer.ack_from_now_on()
    world.run_until(lambda: set(flowing) <= set(consumer.bodies))
    world.run(30_000)
    world.start("c")
    world.run_until(lambda: set(stranded) <= set(consumer.bodies))


def test_single_active_consumers_share_the_partitions_out():
    world = partitioned(6, arguments=SINGLE_ACTIVE)
    consumers = [world.consumer(on, "q") for on in "abb"]
    world.run(100)
    homes = {sent.body: sent.home for sent in publish_keys(world, each=2)}
    world.run(500)
    shares = [{homes[body] for body in consumer.bodies} for consumer in consumers]
    assert [len(share) for share in shares] == [2, 2, 2]
    assert len(set().union(*shares)) == 6


def test_a_partition_changes_consumer_only_once_its_deliveries_are_settled():
    world = partitioned(2, arguments=SINGLE_ACTIVE)
    first = world.consumer("a", "q")
    publish_keys(world)
    world.run(100)
    second = world.consumer("b", "q")
    world.run(100)
    later = publish_keys(world)
    world.run(1_000)
    assert second.bodies == []
    first.ack_from_now_on()
    world.run(1_000)
    moved = world.placements("q")[1].queue_id
    assert second.bodies == [sent.body for sent in later if sent.home == moved]


def test_get_takes_from_each_partition_in_turn_and_counts_them_all():
    world = partitioned()
    published = [world.publisher(on).publish_confirmed("q", 2) for on in leaders(world)]
    fetched = [world.ask("b", "q", "get") for _ in range(7)]
    assert [each.message.body for each in fetched[:6]] == [p[n] for n in (0, 1) for p in published]
    assert [each.remaining for each in fetched] == [5, 4, 3, 2, 1, 0, 0]
    assert fetched[6].message is None


@pytest.mark.parametrize("policy", [None, {"ha-mode": "exactly", "ha-params": 2}])
def test_a_partition_moves_to_a_new_node_with_its_messages(policy):
    world = partitioned(policy=policy)
    bodies = world.publisher("a").publish_confirmed("q", 50, persistent=False)
    world.join("d")
    world.run_until(lambda: world["d"].serving)
    before = world.placement("q")
    world.change(MovePlacement(replace(before, version=before.version + 1, moving_to="d")))
    world.run_until(lambda: leaders(world)[0] == "d")
    world.run_until(lambda: len(world.placement("q").mirrors) == len(before.mirrors))
    consumer = world.consumer("b", "q")
    world.run_until(lambda: consumer.bodies == bodies)


def test_a_move_is_called_off_if_its_node_is_down():
    world = partitioned(names="abcd")
    world.crash("d")
    before = world.placement("q")
    world.change(MovePlacement(replace(before, version=before.version + 1, moving_to="d")))
    world.run_until(lambda: not world.placement("q").moving_to)
    assert (world.placement("q").leader, world.placement("q").mirrors) == ("a", ())


def test_a_transient_partition_starts_again_and_the_last_one_takes_the_queue_with_it():
    world = partitioned(durable=False)
    world.checker.loss_is_chosen = True
    kept = world.publisher("a").publish_confirmed("q", 3)
    world.crash("c")
    world.run_until(lambda: "c" not in leaders(world))
    assert world.ask("a", "q", "inspect").ready == len(kept)
    publish_keys(world)
    for name in "ab":
        world.crash(name)
    world.recover()
    world.run_until(lambda: not world.catalog.placements)


def test_forgetting_a_node_keeps_the_other_partitions():
    world = partitioned(4, "abcd")
    world.publisher("a").publish_confirmed("q", 3)
    world.crash("d")
    world.forget("d")
    world.run_until(lambda: set(leaders(world)) <= set("abc"))
    publish_keys(world)
    assert sum(depths(world)) == 3 + len(KEYS)


def test_gets_keep_the_whole_queue_from_expiring():
    world = partitioned(arguments={"x-expires": 3_000})
    world.publisher("c").publish_confirmed("q", 10)
    for _ in range(5):
        world.run(2_000)
        assert world.ask("c", "q", "get").message is not None
    world.run_until(lambda: not world.catalog.placements, within_ms=5_000)


@pytest.mark.parametrize("options", [{"auto_delete": True}, {"arguments": {"x-expires": 3_000}}])
def test_a_consumer_that_cannot_reach_the_first_partition_still_keeps_the_queue(options):
    world = partitioned(**options)
    assert leaders(world)[0] == "a"
    consumer = world.consumer("c", "q")
    world.run(100)
    world.block("a", "c")
    world.block("c", "a")
    world.run(60_000)
    world.heal()
    bodies = world.publisher("c").publish_confirmed("q", 3)
    world.run_until(lambda: consumer.bodies == bodies)
    consumer.close()
    world.run_until(lambda: not world.catalog.placements)


@pytest.mark.parametrize("seed", range(10))
def test_the_last_cancel_deletes_the_queue_without_delay(seed):
    world = World("abc", seed)
    world.declare("q", auto_delete=True, arguments={"x-partitions": 6})
    consumers = [world.consumer(on, "q") for on in "abc"]
    world.run(100)
    for consumer in consumers:
        consumer.close()
    world.run_until(lambda: not world.catalog.placements, within_ms=200)


@pytest.mark.parametrize("is_exclusive", [(True, True), (True, False), (False, True)])
def test_of_two_consumers_that_race_for_exclusive_use_one_wins(is_exclusive):
    world = partitioned(auto_delete=True)
    # With its sessions open, each node reaches its own partition first.
    for on in "bc":
        world.ask(on, "q", "inspect")
    consumers = [
        world.consumer(on, "q", exclusive=exclusive)
        for on, exclusive in zip("bc", is_exclusive, strict=True)
    ]
    world.run(2_000)
    assert sorted(consumer.active for consumer in consumers) == [False, True]
    assert world.ask("a", "q", "inspect").consumers == 1


def test_a_transient_queue_ends_though_its_nodes_come_back_one_by_one():
    world = partitioned(durable=False)
    for name in "abc":
        world.cut_power(name)
    world.start("a")
    world.start("b")
    world.run(8_000)
    world.start("c")
    world.run_until(lambda: not world.catalog.placements)
