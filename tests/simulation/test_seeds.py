import pytest

from tests.simulation.mutations import MUTATIONS, ROOT
from tests.simulation.random_run import RandomRun

SEEDS = 300
SEEDS_PER_TEST = 20


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_TEST))
def test_the_promises_hold_under_random_faults(first):
    checkers = []
    for seed in range(first, first + SEEDS_PER_TEST):
        print(f"make simulate ARGS='--replay {seed}'")
        checkers.append(RandomRun(seed).run())
    assert sum(checker.deliveries for checker in checkers) > 500
    assert sum(checker.promotions for checker in checkers) > 20


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(3891, id="a new leader has yet to link to a recipient"),
        pytest.param(4607, id="a queue is handed over before its first batch"),
    ],
)
def test_a_seed_that_found_a_fault_passes(seed):
    assert RandomRun(seed).run().is_exact


def test_a_seed_replays_exactly():
    def story(seed):
        lines = []
        run = RandomRun(seed, narrate=lines.append)
        checker = run.run()
        files = [node.disk.files for node in run.world.nodes.values()]
        return lines, checker.deliveries, run.world.time.now, run.world.store.entries, files

    assert story(7) == story(7)
    assert story(7) != story(8)


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_mutation_still_fits_the_source(name):
    file, right, _ = MUTATIONS[name]
    assert (ROOT / "src/warrenmq" / file).read_text().count(right) == 1
