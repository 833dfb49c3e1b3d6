"""What must still hold while a leader waits for its recipients, or for a commit."""

from tests.simulation.test_reclaiming import holding, lose_leader, mirrored, take_the_rest
from tests.simulation.world import World
from warrenmq.core.errors import NotFoundError
from warrenmq.core.log.bodies.store import HUGE_BYTES
from warrenmq.core.members.peers import Topic


def test_a_consumer_that_outlasts_its_leaders_restart_still_auto_deletes_the_queue():
    world = World()
    world.declare("q", "a", auto_delete=True)
    world.publisher("b").publish_confirmed("q")
    consumer = holding(world, "c", 1)
    world.crash("a")
    world.start("a")
    world.run(5_000)
    assert consumer.active
    consumer.close()
    world.run(5_000)
    assert ("/", "q") not in world.catalog.queues


def test_consumers_that_come_and_go_do_not_starve_one_that_stays():
    world = mirrored()
    steady = world.consumer("c", "q")
    steady.ack_from_now_on()
    world.run(100)
    for node in world.nodes.values():
        node.disk.slowness_ms = 60
    publisher = world.publisher("b")
    for _ in range(400):
        publisher.publish("q")
        passing = world.consumer("a", "q", prefetch=0)
        world.run(2)
        passing.close()
        world.run(2)
    assert len(steady.bodies) > 200


def test_a_get_does_not_find_a_queue_empty_because_a_mirror_hangs():
    world = mirrored()
    (body,) = world.publisher("b").publish_confirmed("q")
    world.hang_disk("c")
    fetched = world.ask("b", "q", "get")
    assert fetched.message is not None
    assert fetched.message.body == body


def test_a_queue_does_not_expire_while_its_users_wait_for_a_slow_recipient(monkeypatch):
    world = World("abcd")
    world.set_policy({"ha-mode": "nodes", "ha-params": ["a", "b", "c"]})
    world.declare("q", arguments={"x-expires": 1_500})
    world.publisher("b").publish_confirmed("q")
    holding(world, "d", 1)
    send = world["d"].send
    monkeypatch.setattr(
        world["d"],
        "send",
        lambda to, topic, data: topic == Topic.TO_LEADER or send(to, topic, data),
    )
    lose_leader(world, "drain")
    consumer = world.consumer("b", "q")
    world.run(10_000)
    assert consumer.active
    assert consumer.flags == [True]


def test_an_inherited_delivery_is_requeued_to_its_own_place():
    world = mirrored()
    bodies = world.publisher("b").publish_confirmed("q", 6)
    holding(world, "a", 2)
    survivor = holding(world, "c", 2)
    lose_leader(world)
    world.run(1_000)
    survivor.close()
    world.run(100)
    assert take_the_rest(world, "b").bodies == bodies


def test_a_declare_that_waited_for_a_commit_is_not_answered_by_a_queue_on_its_way_out():
    world = mirrored({"x-expires": 1_000})
    world.hang_disk("c")
    world.publisher("b").publish("q")
    world.stall_store()
    answers = []
    world["b"].handle("q").inspect(answers.append, renew=True)
    world.run(3_500)
    assert not answers
    world.recover()
    world.run_until(lambda: answers, "an answer")
    assert isinstance(answers[0], NotFoundError) == (("/", "q") not in world.catalog.queues)


def test_a_get_is_answered_by_a_queue_that_cannot_commit():
    world = World()
    world.set_policy({"ha-mode": "all", "ha-min-in-sync": 3})
    world.declare("q", "a")
    world.run_until(lambda: world.is_whole("q"))
    world.publisher("b").publish_confirmed("q")
    world.crash("c")
    assert world.ask("b", "q", "get").message is None


def test_a_new_leader_does_not_read_the_huge_bodies_that_are_reclaimed():
    world = mirrored()
    bodies = world.publisher("b").publish_confirmed("q", 2, padding=HUGE_BYTES)
    holding(world, "a", 2)
    world.run(6_000)
    lose_leader(world, "drain")
    leader = world[world.placement("q").leader]
    read = []
    world.time.run(1_000, until=lambda: read.append(leader.storage.bodies.count()))
    assert not any(read)
    status = world.ask("a", "q", "inspect")
    assert (status.unacked, status.ready_bytes) == (2, 0)
    assert status.body_bytes == sum(map(len, bodies))
