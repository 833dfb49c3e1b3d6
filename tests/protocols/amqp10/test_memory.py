"""What a client that is slow, stuck or greedy can make the node hold."""

import pytest

from tests.support.amqp10_bench import Amqp10Bench
from tests.support.amqp10_wire import SETTLED, make, message
from warrenmq.core.forwarding.proxy.consuming import WINDOW_BYTES
from warrenmq.protocols.amqp10.session.unsettled import STEP_DELIVERIES

MANY = 2**31


@pytest.fixture
def bench():
    return Amqp10Bench()


@pytest.fixture
def address(bench):
    return bench.new_queue("q")


def unsent(bench):
    return sum(
        bench.broker.unsent.of(known, size).used for known in (False, True) for size in (0, MANY)
    )


def ready(bench, address):
    return bench.wire().manage()("GET", address)[1]["message_count"]


@pytest.mark.parametrize("obstacle", ["socket", "window"])
def test_a_reader_that_stops_is_sent_one_window_and_then_gets_all_in_order(
    bench, address, obstacle
):
    bench.wire().publish_all(address, [message(bytes([n]) * 100_000) for n in range(50)])
    wire = bench.wire(window=1 if obstacle == "window" else 1000)
    handle = wire.receiver(address, mode=SETTLED)
    if obstacle == "socket":
        wire.socket.hang()
    wire.flow(handle, MANY)
    bench.clock.run(1000)
    assert 0 < unsent(bench) < 3 * WINDOW_BYTES
    assert ready(bench, address) > 20
    wire.socket.read_on()
    wire.window = 1000
    wire.flow()
    assert [wire.take().body[0] for _ in range(50)] == list(range(50))
    assert unsent(bench) == 0


def test_what_waits_for_a_reader_that_leaves_is_given_back(bench, address):
    bench.wire().publish_all(address, [message(bytes(50_000))] * 5)
    wire = bench.wire(window=0)
    wire.receiver(address, 5, SETTLED)
    bench.clock.run(100)
    assert unsent(bench) > 0
    wire.disconnect()
    bench.clock.run(100)
    assert (unsent(bench), ready(bench, address)) == (0, 5)


@pytest.mark.parametrize("ending", ["abort", "detach", "disconnect"])
def test_an_unfinished_message_is_counted_until_it_ends(bench, address, ending):
    wire, budget = bench.wire(), bench.broker.intake.medium
    handle = wire.sender(address)
    wire.transfer(handle, b"", more=True)
    for _ in range(10):
        wire.send("transfer", bytes(100_000), handle=handle, more=True)
    assert budget.used >= 1_000_000
    if ending == "abort":
        wire.send("transfer", handle=handle, aborted=True)
    else:
        wire.detach(handle) if ending == "detach" else wire.disconnect()
    bench.clock.run(100)
    assert budget.used == 0


def test_frames_behind_a_slow_request_stop_the_reading(bench, address):
    wire = bench.wire()
    handle, request = wire.sender(address, SETTLED), wire.manage()
    bench.store.slow = True
    request("PUT", "/queues/slow", {}, waits=False)
    for _ in range(20):
        wire.transfer(handle, message(bytes(100_000)), settled=True)
    assert not wire.socket.has_sent_all()
    bench.store.catch_up()
    bench.clock.run(1000)
    assert (ready(bench, address), bench.broker.intake.held_request_bytes) == (20, 0)


def test_a_range_of_any_length_is_settled(bench, address):
    wire, count = bench.wire(), STEP_DELIVERIES + 5
    handle = wire.sender(address, SETTLED)
    for _ in range(count):
        wire.transfer(handle, message(), settled=True)
    reader = wire.receiver(address, count)
    bench.clock.run(100)
    wire.send("disposition", role=True, first=2, last=MANY, settled=True, state=make("accepted"))
    wire.detach(reader)
    assert ready(bench, address) == 2
