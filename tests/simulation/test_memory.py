"""Far more is published than a node may hold, and each buffer stays within its bound."""

from tests.simulation.memory import MIB, check_memory
from tests.simulation.traffic import LARGE_BYTES
from tests.simulation.world import World


def flood(world, channel, total_bytes, watched=()):
    """Publish for as long as the node reads. Returns how many messages it took."""
    taken = 0
    for _ in range(total_bytes // LARGE_BYTES):
        if channel.is_idle:
            channel.publish("q", persistent=False, padding=LARGE_BYTES)
            taken += 1
        world.run(3)
        check_memory(world, [each.connection for each in (channel, *watched)])
    return taken


def test_a_publisher_waits_while_its_queue_cannot_commit():
    world = World()
    world.set_policy({"ha-mode": "all"})
    world.declare("q", on="a")
    channel = world.channel("b")
    world.freeze("c")
    taken = flood(world, channel, 16 * MIB)
    assert len(channel.unconfirmed) == taken
    assert not channel.socket.node_reads
    world.run_until(lambda: channel.is_idle and not channel.unconfirmed)
    assert world.ask("a", "q", "inspect").ready == taken


def test_a_consumer_that_does_not_read_is_passed_over_through_a_failover():
    world = World()
    world.set_policy({"ha-mode": "all"})
    world.declare("q", on="a")
    reader = world.channel("b")
    reader.consume("q", no_ack=True)
    reader.socket.stop_reading()
    publisher = world.channel("c")
    taken = flood(world, publisher, 6 * MIB, [reader])
    world.crash("a")
    taken += flood(world, publisher, 6 * MIB, [reader])
    assert len(reader.bodies) < taken // 2
    reader.socket.read_on()
    world.run_until(lambda: len(set(reader.bodies)) == taken)


def test_a_mirror_that_nothing_waits_for_does_not_fill_its_link():
    world = World()
    world.declare("q", on="a")
    channel = world.channel("a")
    flood(world, channel, 8 * MIB)
    world.set_policy({"ha-mode": "nodes", "ha-params": ["a", "b"]})
    world.run_until(lambda: world["a"].queues.status_of(world.placement("q").queue_id).catching_up)
    world.block("a", "b")
    flood(world, channel, 48 * MIB)
    assert world.network.unsent_bytes(world["a"])["b"] > 16 * MIB
    world.heal()
    world.run_until(lambda: world.is_whole("q"))


def test_delivery_counts_do_not_leave_the_window_of_a_stalled_consumer_open():
    world = World()
    world.declare("q", on="a", arguments={"x-queue-type": "quorum"})
    publisher, reader = world.channel("a"), world.channel("b")
    world.publisher("a").publish_confirmed("q")
    reader.get("q")
    world.run_until(lambda: reader.unsettled)
    reader.recover()
    reader.consume("q", no_ack=True)
    world.run_until(lambda: len(reader.bodies) == 2)
    reader.socket.stop_reading()
    taken = flood(world, publisher, 6 * MIB, [reader])
    world.run(100)
    assert world.ask("a", "q", "inspect").ready > taken // 2
