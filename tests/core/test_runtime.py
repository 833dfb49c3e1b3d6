"""A deferred action runs once for any number of requests."""

from random import Random

import pytest

from tests.support.client_bench import SimulatedClock
from warrenmq.core.runtime import Deferred, Runtime, Supervisor

REQUESTS = pytest.mark.parametrize(
    "ask",
    [Deferred.request, Deferred.request_write, lambda deferred: deferred.request_after(5)],
    ids=["request", "request_write", "request_after"],
)


@pytest.fixture
def runtime():
    return Runtime(SimulatedClock(), Random(0))


@REQUESTS
def test_many_requests_make_one_run_and_a_later_one_makes_another(runtime, ask):
    runs = []
    deferred = Deferred(runtime, lambda: runs.append(deferred.is_pending))
    for before in range(2):
        ask(deferred)
        ask(deferred)
        assert deferred.is_pending and len(runs) == before
        runtime.clock.run(10)
    assert runs == [False, False]


@REQUESTS
def test_an_action_may_request_itself(runtime, ask):
    runs = []

    def action():
        runs.append(None)
        if len(runs) < 3:
            ask(deferred)

    deferred = Deferred(runtime, action)
    ask(deferred)
    runtime.clock.run(100)
    assert len(runs) == 3


@REQUESTS
def test_a_fault_goes_to_the_scope_and_nothing_runs_once_that_is_closed(ask):
    class Tolerant(Supervisor):
        def fault(self, owner, error):
            pass

    runtime, faults = Runtime(SimulatedClock(), Random(0), Tolerant()), []
    scope = runtime.scope("a queue", faults.append)
    deferred = Deferred(scope, lambda: 1 / 0)
    ask(deferred)
    runtime.clock.run(10)
    ask(deferred)
    scope.close()
    runtime.clock.run(10)
    assert [type(fault) for fault in faults] == [ZeroDivisionError]


def test_writes_come_after_other_deferred_work(runtime):
    runs = []
    Deferred(runtime, lambda: runs.append("write")).request_write()
    Deferred(runtime, lambda: runs.append("work")).request()
    runtime.clock.run(0)
    assert runs == ["work", "write"]
