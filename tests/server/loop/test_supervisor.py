"""What a node does about its own bugs, and what it says of a stalled loop."""

import asyncio
import gc
import logging
import time
from contextlib import contextmanager
from random import Random

import pytest
import uvloop
from aiohttp.test_utils import make_mocked_request

from warrenmq.core.runtime import Runtime
from warrenmq.server.logs import TextFormatter
from warrenmq.server.loop.clock import LoopClock
from warrenmq.server.loop.lag import LAG_BOUNDS_SECONDS, STALL_SECONDS
from warrenmq.server.loop.supervisor import NodeSupervisor

# The usual method needs SIGALRM, which the lag monitor takes.
pytestmark = pytest.mark.timeout(60, method="thread")


class Supervised:
    def __init__(self):
        self.failures = []
        self.supervisor = NodeSupervisor(self.failures.append)
        self.clock = LoopClock(asyncio.get_running_loop(), self.supervisor)
        self.runtime = Runtime(self.clock, Random(1), self.supervisor)

    @contextmanager
    def monitored(self):
        self.supervisor.lag.start()
        try:
            yield
        finally:
            self.supervisor.lag.stop()

    def stalls(self):
        return sum(self.supervisor.lag.counts[LAG_BOUNDS_SECONDS.index(STALL_SECONDS) + 1 :])


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def hold_the_loop(*_):
    time.sleep(STALL_SECONDS + 0.1)


def bug():
    raise KeyError("a user's\ntext")


def test_a_fault_in_a_scope_is_logged_and_counted_and_the_node_goes_on(caplog):
    async def scenario():
        node, contained = Supervised(), []
        node.runtime.scope("queue 'orders'", contained.append).call_later(0, bug)
        await until(lambda: contained)
        assert (node.supervisor.faults, node.failures) == (1, [])

    uvloop.run(scenario())
    assert "internal error, confined to queue 'orders'" in caplog.text
    assert "KeyError" in caplog.text


@pytest.mark.parametrize(
    "schedule",
    [
        lambda node: node.runtime.defer(bug),
        lambda node: node.clock.call_later(0, bug),
        lambda node: node.clock.call_soon(bug),
    ],
)
def test_a_fault_outside_any_scope_stops_the_node_with_a_plain_line(schedule):
    async def scenario():
        node = Supervised()
        schedule(node)
        await until(lambda: node.failures)
        assert node.failures == ["stopped by an internal error (KeyError): see the log"]

    uvloop.run(scenario())


class Socket:
    owner = "connection 'one'"

    def data_received(self):
        hold_the_loop()


async def handle(request):
    hold_the_loop()


def collect_slowly():
    gc.callbacks.insert(0, pause := lambda phase, _: phase == "stop" and hold_the_loop())
    try:
        gc.collect(0)
    finally:
        gc.callbacks.remove(pause)


def sliced_job():
    hold_the_loop()
    yield


CAUSES = {
    "hold_the_loop for queue 'a\\nb'": lambda node: node.runtime.scope("queue 'a\nb'", print).defer(
        hold_the_loop
    ),
    "sliced_job for the node": lambda node: node.runtime.in_slices(sliced_job()),
    "hold_the_loop": lambda node: node.clock.call_later(0, hold_the_loop),
    "Socket.data_received > hold_the_loop for connection 'one'": lambda node: (
        asyncio.get_running_loop().call_soon(Socket().data_received)
    ),
    "handle > hold_the_loop for HTTP GET /api/queues": lambda node: asyncio.create_task(
        handle(make_mocked_request("GET", "/api/queues"))
    ),
    "garbage collection": lambda node: asyncio.get_running_loop().call_soon(collect_slowly),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_stall_is_measured_and_its_cause_named_on_one_line(cause, caplog):
    async def scenario():
        node = Supervised()
        with node.monitored():
            CAUSES[cause](node)
            await until(node.stalls)
        assert node.supervisor.lag.total_seconds >= STALL_SECONDS

    uvloop.run(scenario())
    (record,) = (each for each in caplog.records if each.levelno == logging.WARNING)
    line = TextFormatter().format(record)
    assert "\n" not in line
    assert line.partition(" ms in ")[2].split(";")[0] == cause


def test_stalls_in_quick_succession_are_all_counted_but_logged_once(caplog):
    async def scenario():
        node = Supervised()
        with node.monitored():
            node.clock.call_soon(hold_the_loop)
            await until(node.stalls)
            node.clock.call_soon(hold_the_loop)
            await until(lambda: node.stalls() >= 2)

    uvloop.run(scenario())
    assert len(caplog.records) == 1
