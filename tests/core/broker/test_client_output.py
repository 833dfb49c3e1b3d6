from random import Random

import pytest

from tests.support.client_bench import SimulatedClock
from warrenmq.core.broker.budget import PATIENCE_MS
from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.output import BUDGET_BYTES, UnsentBudgets
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.runtime import Runtime

MIB = 1024 * 1024


class Node:
    def __init__(self):
        self.clock = SimulatedClock()
        self.runtime = Runtime(self.clock, Random(0))
        self.budgets = UnsentBudgets(self.runtime, True)


class Client:
    """A socket, which stalls on each write while the client is not reading."""

    def __init__(self, node, is_reading=True):
        self.is_reading = is_reading
        self.writes, self.events = [], []
        throttle = Throttle(node.runtime, self, lambda: None, lambda: None)
        self.output = ClientOutput(
            node.runtime, node.budgets, self, throttle, int, self._ready, self._drop
        )

    def read(self):
        self.is_reading = True
        self.output.set_stalled(False)

    def write(self, data):
        self.writes.append(data)
        self.output.set_stalled(not self.is_reading)

    def writelines(self, parts):
        self.write(b"".join(parts))

    def pause_reading(self):
        self.events.append("paused")

    def resume_reading(self):
        self.events.append("resumed")

    def close(self):
        self.events.append("closed")

    def _ready(self):
        self.events.append("ready")

    def _drop(self, reason):
        self.events.append("dropped")
        self.output.discard()


@pytest.fixture
def node():
    return Node()


def test_a_turn_is_one_write(node):
    client, pieces = Client(node), [b"a", b"b" * 100_000, b"c"]
    for piece in pieces:
        client.output.write(piece)
    node.clock.run(1)
    assert client.writes == [b"".join(pieces)]


def test_a_backlog_leaves_in_order_and_then_the_socket_closes(node):
    client = Client(node, is_reading=False)
    pieces = [Random(size).randbytes(size) for size in (300_000, 5, 5 * MIB, 20_000, 7)]
    for piece in pieces:
        client.output.write(piece)
    client.output.close()
    node.clock.run(1)
    assert (client.writes, client.events) == ([pieces[0]], [])
    client.read()
    node.clock.run(1)
    assert (b"".join(client.writes), client.events) == (b"".join(pieces), ["closed"])
    assert node.budgets.of(False, 0).used == node.budgets.of(False, 5 * MIB).used == 0


def test_deliveries_and_requests_wait_for_a_client_that_is_behind(node):
    client = Client(node, is_reading=False)
    for _ in range(34):
        client.output.answer(bytes(MIB))
    assert not client.output.has_room(1)
    assert client.events == ["paused"]
    client.read()
    node.clock.run(1)
    assert client.events == ["paused", "resumed", "ready"]
    assert client.output.has_room(1)


def test_one_that_never_reads_makes_way(node):
    stuck, other = Client(node, is_reading=False), Client(node)
    for _ in range(BUDGET_BYTES // MIB + 1):
        stuck.output.write(bytes(MIB))
    assert not other.output.has_room(1)
    node.clock.run(2 * PATIENCE_MS)
    assert (stuck.events, other.events) == (["dropped"], ["ready"])
    assert node.budgets.of(False, 0).used == 0
