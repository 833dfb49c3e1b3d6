"""A bug in one queue's work costs that queue a reload, and the node nothing."""

import pytest

from tests.simulation import node as node_module
from tests.simulation.test_failover import EVERYWHERE, await_new_leader, drain, mirrored
from tests.simulation.world import World
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.log.records import encode
from warrenmq.core.members.peers import Topic
from warrenmq.core.members.placing import Placer
from warrenmq.core.message.message import Message
from warrenmq.core.replication.control import Append
from warrenmq.core.replication.suspensions import FAULTS_MAX, SUSPEND_FIRST_MS
from warrenmq.core.runtime import Runtime, Supervisor

# No queue has this limit for any other reason.
POISON = {"max-length": 666_666}


class Containing(Supervisor):
    """A fatal error still fails the test."""

    def __init__(self, faults):
        super().__init__()
        self._faults = faults

    def fault(self, owner, error):
        self._faults.append(owner)


class Unconcerned(Publisher):
    def confirm(self, tag, accepted):
        pass


@pytest.fixture(autouse=True)
def faults(monkeypatch):
    """The owner of each fault that was contained."""
    owners = []
    monkeypatch.setattr(
        node_module, "Runtime", lambda clock, random, *_: Runtime(clock, random, Containing(owners))
    )
    return owners


@pytest.fixture
def poisonous_policy(monkeypatch):
    """A bug that every node runs into, whenever it works on a queue under that policy."""
    wanted = Placer.wanted

    def buggy(placer, queue, placement):
        if placer._catalog.settings_of(queue).max_length == POISON["max-length"]:
            raise ZeroDivisionError("a bug")
        return wanted(placer, queue, placement)

    monkeypatch.setattr(Placer, "wanted", buggy)


def leader_of(world, name="q"):
    placement = world.placement(name)
    return world[placement.leader].queues.replicas._replicas[placement.queue_id].leader


def fail_halfway_through_a_publish(leader):
    leader.writer.add(Message(b"\0\1q", b"\0\0", b"half of a batch", True, 0, -1))
    raise ZeroDivisionError("a bug")


def strike(world):
    leader = leader_of(world)
    leader.runtime.run(lambda: fail_halfway_through_a_publish(leader))


def suspension(world, name="q"):
    placement = world.placement(name)
    return world[placement.leader].queues.replicas.suspension_of(placement.queue_id)


@pytest.mark.parametrize("after_ms", range(8))
def test_an_intact_copy_takes_over_from_a_leader_that_failed_and_refills_it(faults, after_ms):
    world = mirrored()
    publisher = world.publisher("b")
    before = publisher.publish_confirmed("q", 3)
    caught = publisher.publish("q")
    world.run(after_ms)
    strike(world)
    await_new_leader(world, "a")
    world.run_until(lambda: caught.accepted and world.is_whole("q"))
    assert world.log_of("q", "a").messages.count == 4
    assert drain(world, "a") == [*before, caught.body]
    assert faults == ["queue 'q' in vhost '/'"]


@pytest.mark.parametrize("durable", [True, False])
def test_a_lone_copy_is_rebuilt_with_all_that_was_confirmed(durable):
    world = World("a")
    world.declare("q", durable=durable)
    publisher = world.publisher("a")
    bodies = publisher.publish_confirmed("q", 2) + publisher.publish_confirmed(
        "q", 2, persistent=False
    )
    strike(world)
    bodies += publisher.publish_confirmed("q")
    assert drain(world, "a") == bodies


def test_what_a_failed_leader_took_back_stays_away_after_a_restart():
    world = World("a")
    world.declare("q")
    bodies = world.publisher("a").publish_confirmed("q", 2)
    strike(world)
    bodies += world.publisher("a").publish_confirmed("q")
    world.cut_power("a")
    world.start("a")
    world.run_until(world.serving)
    assert drain(world, "a") == bodies


def test_a_mirror_that_fails_halfway_through_a_batch_claims_none_of_it(faults):
    world = mirrored()
    bodies = world.publisher("a").publish_confirmed("q", 2)
    leader, log = leader_of(world), world.log_of("q", "b")
    # It names two ids and has one message. The first id is that of the next real message.
    ids = [log.last_id + 1, log.last_id + 3]
    batch = log.batch(ids, [Message(b"\0\1q", b"\0\0", b"never written", True, 0, -1)])
    envelope = (log.queue_id, leader.senders["b"].session, Append(batch, 0, 0, False, False))
    world["b"].peers.received("a", Topic.REPLICATION, encode([envelope]))
    bodies += world.publisher("a").publish_confirmed("q")
    world.run_until(lambda: world.is_whole("q"))
    assert len(faults) == 1
    world.set_policy({"ha-mode": "nodes", "ha-params": ["b"]})
    assert await_new_leader(world, "a") == "b"
    assert drain(world, "b") == bodies


def test_a_queue_that_keeps_failing_is_suspended_and_tried_again_later(caplog):
    world = World("a")
    world.declare("q")
    bodies = []
    for _ in range(FAULTS_MAX):
        assert suspension(world) is None
        bodies += world.publisher("a").publish_confirmed("q")
        strike(world)
        world.run(100)
    assert "suspended on a" in suspension(world)
    assert "ZeroDivisionError: a bug" in suspension(world)
    assert suspension(world) in caplog.text
    world.run(SUSPEND_FIRST_MS - 1_000)
    assert not world["a"].queues.led()
    world.run(2_000)
    assert suspension(world) is None
    assert drain(world, "a") == bodies


@pytest.mark.parametrize("mirroring", [{}, EVERYWHERE])
def test_a_poison_policy_stops_no_node_and_no_other_queue(poisonous_policy, faults, mirroring):
    world = World()
    world.set_policy({**mirroring, "max-length": 100}, "^q")
    world.declare("q")
    world.declare("other")
    bodies = world.publisher("b").publish_confirmed("q", 3)
    world.set_policy({**mirroring, **POISON}, "^q")
    world.run_until(lambda: suspension(world), "the queue to be suspended")
    world.run(600_000)
    assert len(faults) < 20 * len(world.nodes)
    world.publisher("b").publish_confirmed("other")
    world.set_policy({**mirroring, "max-length": 100}, "^q")
    world.run_until(lambda: world.is_whole("q"), "the queue to return at once", 5_000)
    assert drain(world, "c") == bodies


@pytest.mark.parametrize("mirroring", [{}, EVERYWHERE])
def test_a_poison_message_stops_no_node_and_no_other_queue(faults, mirroring):
    world = World()
    world.set_policy({**mirroring, "dead-letter-exchange": "amq.fanout"}, "^q")
    world.declare("q")
    world.declare("other")
    # Its properties claim headers that are not there, which shows when it is dead-lettered.
    poison = Message(b"\0\1q", b"\x20\0", b"poison", True, 0, 100)
    world["b"].handle("q").publish(poison, Unconcerned(), 1)
    world.run(600_000)
    replicas = [world[name].queues.replicas for name in world.placement("q").in_sync]
    assert any(each.suspensions() for each in replicas)
    if not mirroring:
        assert "is suspended" in str(world.ask("c", "q", "inspect"))
    assert set(faults) == {"queue 'q' in vhost '/'"}
    assert len(faults) < 20 * len(world.nodes)
    world.publisher("b").publish_confirmed("other")
    world.change(DeleteQueue(world.placement("q").queue_id))
    assert not any(node.queues.replicas.suspensions() for node in world.serving())
