"""The first seeds of what `make fuzz` runs for longer."""

import pytest

from tests.fuzz.targets import TARGETS, run_case

SLOW_TARGETS = {"amqp", "amqp10", "stream", "log", "mqtt", "stomp"}


@pytest.mark.parametrize("name", TARGETS)
def test_the_first_cases_pass(name):
    for seed in range(25 if name in SLOW_TARGETS else 300):
        try:
            run_case(name, seed)
        except Exception as error:
            error.add_note(f"replay: python -m tests.fuzz --target {name} --replay {seed}")
            raise
