"""Changes that take many transactions, under running replicas."""

from tests.simulation.world import World
from warrenmq.core.catalog import draft
from warrenmq.core.catalog.records import Deletion
from warrenmq.core.members import batches


def test_mirrors_take_over_while_a_node_is_forgotten_in_steps(monkeypatch):
    for module in (draft, batches):
        monkeypatch.setattr(module, "STEP_WEIGHT", 1_024)
    world = World("abcd")
    world.set_policy({"ha-mode": "all"}, "^mirrored")
    names = [f"mirrored-{number}" for number in range(12)]
    for number, name in enumerate(names):
        world.declare(name, on="d")
        world.declare(f"alone-{number}", on="d")
    publisher = world.publisher("a")
    for name in names:
        publisher.publish_confirmed(name, 2)
    world.crash("d")
    world.forget("d")
    world.run_until(lambda: not world.catalog.deletions)
    assert any(Deletion("node", "", "d") in e.transaction.puts for e in world.store.entries)
    assert sorted(world.catalog.queues_in("/")) == sorted(names)
    for name in names:
        assert "d" not in world.placement(name).mirrors
        assert world.ask("b", name, "inspect").ready == 2
