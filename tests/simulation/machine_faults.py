"""The faults of a seed with several cores: the ordinary ones, and those of a whole machine."""

from msgspec.structs import replace

from tests.simulation.faults import Faults
from warrenmq.core.catalog.commands.topology import MovePlacement
from warrenmq.core.catalog.machines import machine_of


class MachineFaults(Faults):
    def __init__(self, world, random):
        super().__init__(world, random)
        kinds = [self._crash_machine, self._cut_machine_power, self._isolate_machine]
        self.kinds += [*random.sample(kinds, 2), self._change_cores, self._move_between_cores]

    def all_recovered(self):
        has_recovered = super().all_recovered()
        self.world.release_surplus_cores()
        return has_recovered and all(node.serving for node in self.world.nodes.values())

    def _strike_machine(self, fault):
        return self._strike(lambda name: [fault(core) for core in self.world.cores_of(name)])

    def _crash_machine(self):
        return self._strike_machine(self.world.crash)

    def _cut_machine_power(self):
        return self._strike_machine(self.world.cut_power)

    def _isolate_machine(self):
        def isolate(name):
            inside = self.world.cores_of(name)
            outside = [node for node in self.world.nodes if node not in inside]
            self.world.block(inside, outside)
            self.world.block(outside, inside)

        return self._strike(isolate)

    def _change_cores(self):
        world = self.world
        world.run_until(self.all_recovered, "every node to serve")
        machine, count = machine_of(self._victim()), self.random.randint(1, 3)
        if count > world.cores.get(machine, 1):
            # A real core that has been removed just now erases its folder, and joins afresh.
            world.run_until(self._has_no_surplus, "surplus cores to leave")
        world.set_cores(machine, count)
        return f"{machine} to {count}"

    def _has_no_surplus(self):
        return self.all_recovered() and not self.world.surplus_cores()

    def _move_between_cores(self):
        """As `rebalance` does."""
        placements = self.world.catalog.placements
        if not placements:
            return None
        placement = placements[self.random.choice(sorted(placements))]
        others = [c for c in self.world.cores_of(placement.leader) if c != placement.leader]
        if not others:
            return None
        target = self.random.choice(others)
        self._submit(
            MovePlacement(replace(placement, version=placement.version + 1, moving_to=target))
        )
        return f"from {placement.leader} to {target}"
