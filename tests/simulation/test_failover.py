"""The replication rules, each as a short story."""

import pytest

from tests.simulation.world import World
from warrenmq.core.errors import NotFoundError
from warrenmq.core.forwarding.proxy.attachment import RETRY_MAX_MS
from warrenmq.core.members.endings import REFUSED_FOR_MS

EVERYWHERE = {"ha-mode": "all"}
# Both copies are on nodes that do not vote, so the store outlives whatever happens to them.
ON_D_AND_E = {"ha-mode": "nodes", "ha-params": ["d", "e"]}


def mirrored(names="abc", policy=EVERYWHERE, on="a", **options):
    world = World(names)
    world.set_policy(policy)
    world.declare("q", on, **options)
    return world


def await_members(world, names):
    world.run_until(lambda: sorted(world.placement("q").in_sync) == list(names), f"{names} in sync")


def await_new_leader(world, old):
    world.run_until(lambda: world.placement("q").leader != old, "a failover")
    return world.placement("q").leader


def drain(world, on):
    consumer = world.consumer(on, "q")
    consumer.ack_from_now_on()
    world.run(15_000)
    consumer.close()
    return consumer.bodies


def test_clients_on_other_nodes_carry_on_when_the_leader_dies():
    world = mirrored()
    publisher, consumer = world.publisher("b"), world.consumer("c", "q")
    before = publisher.publish_confirmed("q", 3)
    world.run_until(lambda: consumer.bodies == before)
    in_flight = publisher.publish("q")
    world.crash("a")
    world.run_until(lambda: in_flight.accepted)
    after = publisher.publish_confirmed("q", 1)
    world.run_until(lambda: after[0] in consumer.bodies)
    assert consumer.bodies == [*before, in_flight.body, *after]
    assert not any(consumer.flags)


@pytest.mark.parametrize("crash_after_ms", range(12))
def test_a_publish_caught_by_a_failover_is_queued_once(crash_after_ms):
    world = mirrored()
    publisher = world.publisher("b")
    first = publisher.publish_confirmed("q")
    sent = publisher.publish("q")
    world.run(crash_after_ms)
    world.crash("a")
    world.run_until(lambda: sent.accepted)
    assert drain(world, "c") == [*first, sent.body]


def test_a_stale_mirror_does_not_lead():
    world = mirrored("abcde", ON_D_AND_E, on="d")
    world.crash("e")
    bodies = world.publisher("a").publish_confirmed("q", 2)
    world.crash("d")
    world.start("e")
    world.run(60_000)
    assert isinstance(world.ask("a", "q", "inspect"), NotFoundError)
    world.start("d")
    world.run_until(lambda: world.is_whole("q"))
    assert drain(world, "a") == bodies


def test_a_stale_mirror_leads_if_the_policy_says_always():
    world = mirrored("abcde", {**ON_D_AND_E, "ha-promote-on-failure": "always"}, on="d")
    kept = world.publisher("a").publish_confirmed("q")
    world.crash("e")
    world.publisher("a").publish_confirmed("q")
    world.crash("d")
    world.checker.loss_is_chosen = True
    world.start("e")
    assert await_new_leader(world, "d") == "e"
    assert drain(world, "a") == kept


def test_confirms_wait_rather_than_go_below_the_floor():
    world = mirrored("abcde", {**ON_D_AND_E, "ha-min-in-sync": 2}, on="d")
    world.crash("e")
    sent = world.publisher("d").publish("q")
    world.run(60_000)
    assert sent.accepted is None
    world.start("e")
    world.run_until(lambda: sent.accepted)


def test_an_isolated_leader_stops_delivering():
    world = mirrored()
    world.publisher("a").publish_confirmed("q", 2)
    consumer = world.consumer("a", "q", prefetch=1)
    world.run_until(lambda: consumer.bodies)
    world.isolate("a")
    await_new_leader(world, "a")
    world.run(3_000)
    consumer.settle(1)
    world.run(5_000)
    assert len(consumer.bodies) == 1


def test_a_member_that_kept_running_is_preferred_for_its_transient_messages():
    world = mirrored("abcde", {**ON_D_AND_E, "ha-min-in-sync": 2}, on="d")
    bodies = world.publisher("a").publish_confirmed("q", 3, persistent=False)
    world.freeze("e")
    world.crash("d")
    world.start("d")
    world.run(5_000)
    world.thaw("e")
    assert await_new_leader(world, "d") == "e"
    assert drain(world, "a") == bodies


def test_when_all_restart_only_persistent_messages_return():
    world = mirrored()
    publisher = world.publisher("a")
    publisher.publish_confirmed("q", 2, persistent=False)
    persistent = publisher.publish_confirmed("q", 2)
    for name in "abc":
        world.cut_power(name)
    world.recover()
    world.run_until(lambda: world.is_whole("q"))
    assert drain(world, "b") == persistent


def test_a_returning_mirror_is_sent_only_what_it_lacks():
    world = mirrored()
    publisher = world.publisher("a")
    publisher.publish_confirmed("q", 100, padding=10_000)
    world.crash("c")
    publisher.publish_confirmed("q", 10, padding=10_000)
    before = world.network.bytes_to["c"]
    world.start("c")
    world.run_until(lambda: world.is_whole("q"))
    assert 100_000 < world.network.bytes_to["c"] - before < 130_000
    assert world.log_of("q", "c").messages.count == 110


def test_confirms_flow_while_a_new_mirror_fills():
    world = mirrored(policy={"ha-mode": "exactly", "ha-params": 1})
    publisher = world.publisher("a")
    publisher.publish_confirmed("q", 40, padding=200_000)
    world["b"].disk.slowness_ms = world["c"].disk.slowness_ms = 1_000
    world.set_policy(EVERYWHERE)
    world.run(100)
    publisher.publish_confirmed("q")
    assert sorted(world.ask("a", "q", "inspect").catching_up) == ["b", "c"]
    await_members(world, "abc")


def test_a_mirror_that_stays_away_is_replaced():
    world = mirrored("abcde", {"ha-mode": "exactly", "ha-params": 2})
    world.publisher("a").publish_confirmed("q", 5)
    (lost,) = world.placement("q").mirrors
    world.crash(lost)
    world.run_until(lambda: world.is_whole("q"))
    (spare,) = world.placement("q").mirrors
    assert world.log_of("q", spare).messages.count == 5
    world.start(lost)
    world.run_until(lambda: world[lost].serving)
    assert world.log_of("q", lost) is None


def test_a_mirror_with_a_stuck_disk_leaves_the_set():
    world = mirrored()
    world.run(100)
    world["c"].disk.slowness_ms = 10**9
    world.publisher("a").publish_confirmed("q")
    await_members(world, "ab")


def test_a_policy_moves_a_live_queue():
    world = mirrored(policy={"ha-mode": "nodes", "ha-params": ["a"]})
    bodies = world.publisher("b").publish_confirmed("q", 3, persistent=False)
    world.set_policy({"ha-mode": "nodes", "ha-params": ["c"]})
    await_members(world, "c")
    world.run_until(lambda: world.log_of("q", "a") is None, "the old copy to be deleted", 100)
    assert drain(world, "b") == bodies


@pytest.mark.parametrize("name", "ab")
def test_a_node_that_stops_cleanly_first_hands_over_and_leaves_the_set(name):
    world = mirrored()
    world.run(100)
    handed_over = []
    world[name].queues.hand_over(lambda: handed_over.append(world.placement("q")))
    world.publisher("c").publish_confirmed("q")
    world.run(10_000)
    assert handed_over == [world.placement("q")]
    assert name not in handed_over[0].in_sync


def test_a_confirm_owed_to_an_earlier_boot_settles_nothing_in_this_one():
    world = mirrored(arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    world["a"].disk.slowness_ms = 3_000
    world.publisher("b").publish("q")
    world.run(20)
    world.crash("b")
    world.start("b")
    world.run_until(lambda: world["b"].serving)
    overflow = world.publisher("b").publish("q")
    world.run_until(lambda: overflow.accepted is not None)
    assert overflow.accepted is False


def test_a_damaged_leader_gives_way_and_is_repaired():
    world = World(memory_bytes=100)
    world.set_policy(EVERYWHERE)
    world.declare("q")
    bodies = world.publisher("b").publish_confirmed("q", 5)
    world.checker.harmed.add("a")
    world["a"].disk.lose_segment()
    consumer = world.consumer("b", "q")
    await_new_leader(world, "a")
    world.run_until(lambda: world.is_whole("q") and len(consumer.bodies) == 5)
    assert consumer.bodies == bodies
    assert world.log_of("q", "a").messages.count == 5


def test_a_damaged_member_waits_for_an_intact_one():
    world = mirrored("abcde", {**ON_D_AND_E, "ha-min-in-sync": 2}, on="d")
    bodies = world.publisher("a").publish_confirmed("q", 2)
    world.crash("d")
    world.crash("e")
    world.checker.harmed.add("d")
    (wal,) = world["d"].disk.files.values()
    wal[wal.find(bodies[0])] ^= 1
    world.start("d")
    world.run(60_000)
    assert world.placement("q").epoch == 1
    world.start("e")
    assert await_new_leader(world, "d") == "e"
    assert drain(world, "a") == bodies


@pytest.mark.parametrize("said_goodbye", [True, False])
def test_an_unmirrored_queue_answers_as_soon_as_its_node_is_known_to_have_ended(said_goodbye):
    world = mirrored(policy={"ha-mode": "exactly", "ha-params": 1})
    publisher, consumer = world.publisher("b"), world.consumer("b", "q")
    bodies = publisher.publish_confirmed("q")
    if said_goodbye:
        world["a"].peers.say_goodbye()
        world.run(10)
    world.crash("a")
    refused = publisher.publish("q")
    world.run(50 if said_goodbye else REFUSED_FOR_MS + RETRY_MAX_MS)
    assert refused.accepted is False
    assert not consumer.active
    world.start("a")
    world.run_until(lambda: world.is_whole("q"))
    assert drain(world, "b") == bodies


def test_a_transient_queue_survives_its_leader_but_not_all_its_nodes():
    world = mirrored("abcde", ON_D_AND_E, on="d", durable=False)
    world.publisher("a").publish_confirmed("q", 2)
    world.crash("d")
    await_new_leader(world, "d")
    assert world.ask("a", "q", "inspect").ready == 2
    world.crash("e")
    world.run_until(lambda: ("/", "q") not in world.catalog.queues)


def test_an_auto_delete_queue_waits_for_its_consumers_across_a_failover():
    world = mirrored(auto_delete=True)
    world.consumer("b", "q")
    world.run(100)
    world.crash("a")
    world.run(60_000)
    assert world.ask("c", "q", "inspect").consumers == 1
    world.start("a")
    world.run_until(lambda: world.is_whole("q"))
    world.crash("b")
    world.run_until(lambda: ("/", "q") not in world.catalog.queues)


def test_refused_messages_take_no_memory_on_any_replica():
    world = mirrored(arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    publisher = world.publisher("b")
    publisher.publish_confirmed("q")
    for _ in range(50):
        refused = publisher.publish("q", padding=10_000)
        world.run_until(lambda sent=refused: sent.accepted is False)
    for name in "abc":
        log = world.log_of("q", name)
        assert log.messages.weight < 1_000
        assert len(log.sequences["b"].refused) == 1


def test_a_restarted_mirror_of_a_deep_priority_queue_leads_in_priority_order():
    world = World(memory_bytes=2_000)
    world.set_policy(EVERYWHERE)
    world.declare("q", arguments={"x-max-priority": 3})
    publisher = world.publisher("a")
    sent = [publisher.publish("q", priority=number % 4) for number in range(1_500)]
    world.run_until(lambda: sent[-1].accepted)
    for name in "bc":
        world.crash(name)
        world.start(name)
        world.run_until(lambda: world.is_whole("q"))
    world.crash("a")
    assert drain(world, "b") == [s.body for first in (3, 2, 1, 0) for s in sent[first::4]]
