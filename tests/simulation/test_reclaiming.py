"""A failover costs a client on a surviving node a pause, and nothing else."""

import pytest

from tests.simulation.world import World
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.forwarding.leader.sessions import UNCOMMITTED_SETTLEMENTS_MAX
from warrenmq.core.forwarding.proxy.consuming import ACK, REJECT, REQUEUE
from warrenmq.core.queues.delivery_window import WINDOW_MIN
from warrenmq.core.queues.rules import STEP_MESSAGES

TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
SINGLE_ACTIVE = {"x-single-active-consumer": True}
LOSSES = ["crash", "cut_power", "drain", "stop", "freeze"]


def mirrored(arguments=None, names="abc", seed=0):
    world = World(names, seed)
    world.set_policy({"ha-mode": "all"})
    world.declare("q", "a", arguments=arguments)
    return world


def lose_leader(world, how="crash"):
    old = world.placement("q").leader
    getattr(world, how)(old)
    world.run_until(lambda: world.placement("q").leader != old, "a failover")


def holding(world, on, count, prefetch=None):
    consumer = world.consumer(on, "q", prefetch or count)
    world.run_until(lambda: len(consumer.bodies) == count, "deliveries")
    return consumer


def take_the_rest(world, on, queue="q"):
    consumer = world.consumer(on, queue)
    consumer.ack_from_now_on()
    world.run(10_000)
    return consumer


@pytest.mark.parametrize("how", LOSSES)
def test_what_was_never_delivered_is_not_redelivered(how):
    world = mirrored()
    bodies = world.publisher("b").publish_confirmed("q", 100)
    lose_leader(world, how)
    consumer = take_the_rest(world, "c")
    assert consumer.bodies == bodies
    assert not any(consumer.flags)


def test_nor_is_it_after_a_restart_with_nothing_out():
    world = World("a")
    world.declare("q")
    bodies = world.publisher("a").publish_confirmed("q", 5)
    holding(world, "a", 2).close()
    world.run(100)
    world.cut_power("a")
    world.recover()
    world.run_until(world.serving)
    consumer = take_the_rest(world, "a")
    assert consumer.bodies == bodies
    assert consumer.flags == [True, True, False, False, False]


def test_after_a_restart_with_deliveries_out_any_may_have_been_seen():
    world = World("a")
    world.declare("q")
    world.publisher("a").publish_confirmed("q", 3)
    holding(world, "a", 1)
    world.cut_power("a")
    world.recover()
    world.run_until(world.serving)
    assert take_the_rest(world, "a").flags == [True] * 3


@pytest.mark.parametrize("after_ms", range(8))
def test_a_resent_publish_is_not_marked(after_ms):
    world = mirrored()
    publisher = world.publisher("b")
    bodies = publisher.publish_confirmed("q", 10)
    resent = publisher.publish("q")
    world.run(after_ms)
    lose_leader(world)
    consumer = take_the_rest(world, "c")
    assert consumer.bodies == [*bodies, resent.body]
    assert not any(consumer.flags)


@pytest.mark.parametrize("how", LOSSES)
@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_acknowledgements_count_across_a_failover(how, when):
    world = mirrored()
    bodies = world.publisher("b").publish_confirmed("q", 20)
    consumer = holding(world, "c", 10)
    if when == "before":
        consumer.settle(10)
    getattr(world, how)("a")
    if when == "during":
        world.run(4)
        consumer.settle(10)
    world.run(10_000)
    assert world.placement("q").leader != "a"
    consumer.ack_from_now_on()
    world.run(1_000)
    assert consumer.bodies == bodies
    assert not any(consumer.flags)
    assert world.log_of("q", "b").messages.count == 0


@pytest.mark.parametrize("after_ms", range(8))
def test_a_broken_link_repeats_and_marks_nothing(after_ms):
    world = mirrored()
    bodies = world.publisher("b").publish_confirmed("q", 30)
    consumer = holding(world, "c", 10)
    consumer.settle(5)
    world.run(after_ms)
    world.network.reset("a", "c")
    consumer.ack_from_now_on()
    world.run(1_000)
    assert consumer.bodies == bodies
    assert not any(consumer.flags)


def test_very_many_deliveries_are_reclaimed():
    count = 2 * STEP_MESSAGES + 1
    world = mirrored()
    world.publisher("b").publish_confirmed("q", count + 1, persistent=False)
    consumer = holding(world, "c", count)
    world.network.reset("a", "c")
    world.run(500)
    lose_leader(world)
    status = world.ask("b", "q", "inspect")
    assert (status.ready, status.unacked, len(consumer.bodies)) == (1, count, count)


def test_only_a_window_is_marked_when_a_consumer_dies_with_the_leader():
    world = mirrored()
    bodies = world.publisher("b").publish_confirmed("q", 300)
    holding(world, "a", 3)
    survivor = holding(world, "c", 2)
    lose_leader(world)
    survivor.ack_from_now_on()
    world.run(5_000)
    assert survivor.bodies == bodies[3:5] + bodies[:3] + bodies[5:]
    assert all(survivor.flags[2:5])
    assert not any(survivor.flags[WINDOW_MIN + 1 :])


def test_a_node_that_was_given_up_does_not_get_its_deliveries_back():
    world = mirrored(names="abcde")
    (body,) = world.publisher("b").publish_confirmed("q")
    late = holding(world, "d", 1)
    world.isolate("d")
    other = holding(world, "e", 1)
    assert (other.bodies, other.flags) == ([body], [True])
    world.crash("a")
    world.heal()
    world.run(5_000)
    late.unsettled[0][1].settle(REQUEUE)
    world.run(1_000)
    assert world.ask("b", "q", "inspect").unacked == 1
    assert (late.bodies, other.bodies) == ([body], [body])


@pytest.mark.parametrize("after_ms", [0, 1, 2, 3, 5, 100])
def test_a_delivery_limit_holds_with_a_leader_killed_between_rejections(after_ms):
    world = World("abcde")
    world.set_policy({"ha-mode": "nodes", "ha-params": ["e"]}, "dead")
    world.declare("dead", "e")
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": 3, **TO_DEAD}
    world.declare("q", "a", arguments={"x-quorum-initial-group-size": 5, **arguments})
    (body,) = world.publisher("e").publish_confirmed("q")
    channel = world.consumer("e", "q")
    for round_ in range(4):
        world.run_until(lambda: channel.unsettled)
        channel.settle(1, REQUEUE)
        world.run(after_ms)
        if round_ < 3 and world.placement("q").leader != "e":
            lose_leader(world)
            world.recover()
            world.run_until(lambda: world.is_whole("q"))
    world.run(1_000)
    assert channel.flags == [False, True, True, True]
    assert take_the_rest(world, "e", "dead").bodies == [body]


@pytest.mark.parametrize("how", LOSSES)
@pytest.mark.parametrize("seed", range(3))
def test_the_single_active_consumer_and_the_waiting_order_stay(how, seed):
    world = mirrored(SINGLE_ACTIVE, seed=seed)
    consumers = []
    for on in "cbcb":
        consumers.append(world.consumer(on, "q"))
        world.run(100)
    publisher = world.publisher("b")
    held = publisher.publish_confirmed("q")
    world.run(100)
    lose_leader(world, how)
    for consumer in consumers:
        bodies = publisher.publish_confirmed("q")
        world.run(1_000)
        assert consumer.bodies == held + bodies
        consumer.settle(2)
        consumer.close()
        world.run(100)
        held = []


def test_an_exclusive_consumer_keeps_its_queue():
    world = mirrored()
    owner = world.consumer("c", "q", exclusive=True)
    world.run(100)
    world.crash("a")
    rival = world.consumer("b", "q")
    world.run(5_000)
    assert (owner.active, rival.active) == (True, False)


def test_a_new_leader_counts_what_it_inherits_at_once():
    world = mirrored()
    world.publisher("b").publish_confirmed("q", 7)
    world.crash("a")
    queue_id = world.placement("q").queue_id

    def statuses():
        return [s for on in "bc" if (s := world[on].queues.status_of(queue_id)) is not None]

    world.time.run(5_000, until=statuses)
    assert [status.ready for status in statuses()] == [7]


def test_a_rejected_message_stays_dead_across_a_failover():
    world = mirrored(TO_DEAD, "abcd")
    world.set_policy({"ha-mode": "nodes", "ha-params": ["d"]}, "dead")
    world.declare("dead", "d")
    world.run(1_000)
    bodies = world.publisher("b").publish_confirmed("q", 2)
    consumer = holding(world, "c", 2)
    world.isolate("d")
    consumer.settle(1, REJECT)
    consumer.settle(1, ACK)
    world.run(5_000)
    lose_leader(world)
    world.recover()
    assert take_the_rest(world, "c", "dead").bodies == bodies[:1]
    assert consumer.bodies == bodies


def test_refused_dead_letters_count_fill_their_source_and_can_be_purged():
    world = World()
    world.declare("dead", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    limits = {"x-max-length": 5, "x-overflow": "reject-publish"}
    quorum = {"x-queue-type": "quorum", "x-dead-letter-strategy": "at-least-once"}
    world.declare("q", "b", arguments={**limits, **quorum, **TO_DEAD})
    publisher, consumer = world.publisher("c"), world.consumer("c", "q")
    for _ in range(5):
        publisher.publish_confirmed("q")
        world.run_until(lambda: consumer.unsettled)
        consumer.settle(1, REJECT)
    world.run(100)
    lose_leader(world)
    refused = publisher.publish("q")
    world.run(3_000)
    assert refused.accepted is False
    status = world.ask("c", "q", "inspect")
    assert (status.ready, status.dead_letters) == (0, 5)
    assert world.ask("c", "q", "purge") == 5
    assert world.ask("c", "q", "inspect").dead_letters == 0
    assert world.log_of("q", "c").messages.count == 0
    publisher.publish_confirmed("q")


def test_a_deep_queue_is_purged_of_what_it_had_and_no_more():
    world = mirrored()
    publisher = world.publisher("b")
    publisher.publish_confirmed("q", 3 * STEP_MESSAGES, persistent=False)
    assert world.ask("c", "q", "purge") == 3 * STEP_MESSAGES
    (body,) = publisher.publish_confirmed("q", persistent=False)
    status = world.ask("c", "q", "inspect")
    assert (status.ready, status.ready_bytes, status.body_bytes) == (1, len(body), len(body))


def test_requeues_do_not_pile_up_while_a_queue_cannot_commit():
    world = World("a")
    world.declare("q")
    world.publisher("a").publish_confirmed("q")
    consumer = holding(world, "a", 1)
    world.hang_disk("a")
    world.publisher("a").publish("q")
    while consumer.unsettled:
        assert len(consumer.bodies) <= UNCOMMITTED_SETTLEMENTS_MAX
        consumer.settle(1, REQUEUE)
        world.run(1)
    world.recover()
    world.run_until(lambda: consumer.unsettled)


def test_transient_traffic_writes_nothing_for_its_marks():
    world = World("a")
    world.declare("q")
    world.consumer("a", "q").ack_from_now_on()
    world.run(100)
    sizes = world["a"].disk.sizes()
    for _ in range(10):
        world.publisher("a").publish_confirmed("q", WINDOW_MIN, persistent=False)
        world.run(20)
    assert world["a"].disk.sizes() == sizes


def with_refused_dead_letters(count):
    world = World()
    world.declare("dead", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    quorum = {"x-queue-type": "quorum", "x-dead-letter-strategy": "at-least-once"}
    world.declare("q", "b", arguments={"x-overflow": "reject-publish", **quorum, **TO_DEAD})
    bodies = world.publisher("c").publish_confirmed("q", count)
    holding(world, "c", count).settle(count, REJECT)
    world.run(2_000)
    return world, bodies


@pytest.mark.parametrize("absent_ms", [0, 5_000])
def test_refused_dead_letters_reach_a_target_that_is_declared_again(absent_ms):
    world, bodies = with_refused_dead_letters(3)
    world.change(DeleteQueue(world.placement("dead").queue_id))
    world.run(absent_ms)
    world.declare("dead")
    assert take_the_rest(world, "c", "dead").bodies == bodies


def test_a_new_leader_purges_the_dead_letters_that_it_inherits():
    world, _ = with_refused_dead_letters(3)
    world.crash("b")
    assert world.ask("c", "q", "purge") == 3
