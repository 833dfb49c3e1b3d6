"""Links at the edges that a conformance test cannot reach on RabbitMQ, or in little time."""

import gc

import pytest

from tests.support.amqp10_bench import Amqp10Bench
from tests.support.amqp10_wire import make, message, symbolic
from warrenmq.core.broker.producer import DIRECT_QUEUES_MAX
from warrenmq.core.message.amqp10.values import Described, ulong
from warrenmq.protocols.amqp10.filters.sql import FLOATING_MAX_CHARACTERS, PERCENTS_MAX, parse_sql
from warrenmq.protocols.amqp10.session.attaching import FILTERS_MAX_BYTES
from warrenmq.protocols.amqp10.session.dispositions import ANNOTATIONS_MAX_BYTES
from warrenmq.protocols.amqp10.session.transmitter import Transmitter
from warrenmq.protocols.amqp10.session.unsettled import STREAM_DELIVERIES_MAX


@pytest.fixture
def bench():
    return Amqp10Bench()


def test_two_links_to_one_wide_fanout_each_get_their_own_outcomes(bench):
    wire = bench.wire()
    request = wire.manage()
    for number in range(DIRECT_QUEUES_MAX + 1):
        request("PUT", f"/queues/q{number}", {})
        request("POST", "/bindings", {"source": "amq.fanout", "destination_queue": f"q{number}"})
    handles = [wire.sender("/exchanges/amq.fanout") for _ in range(2)]
    # In one read, so that they could share a run.
    frames = []
    wire.socket.sendall = frames.append
    numbers = [wire.transfer(handle, message()) for handle in handles]
    wire.socket.feed(b"".join(frames))
    outcomes = [wire.expect("disposition", first=n, last=n).state.kind for n in numbers]
    assert outcomes == ["accepted", "accepted"]


def test_a_partitioned_queue_is_drained_whole(bench):
    address, wire = bench.new_queue("q", x_partitions=3), bench.wire()
    wire.publish_all(address, [message(number) for number in range(20)])
    taken, flow = wire.drain(wire.receiver(address), 25)
    assert (sorted(got.body for got in taken), flow.delivery_count) == (list(range(20)), 25)


def test_a_stream_consumer_that_never_settles_is_remembered_only_so_far(bench):
    address, wire = bench.new_queue("s", x_queue_type="stream"), bench.wire(window=10**6)
    links, count = 101, STREAM_DELIVERIES_MAX // 100
    for _ in range(links):
        wire.receiver(address, 10**6)
    bench.clock.run(100)
    bench.wire().publish_all(address, [message()] * count)
    bench.clock.run(1_000)
    transmitters = [each for each in gc.get_objects() if type(each) is Transmitter]
    ours = [each for each in transmitters if each.context.broker is bench.broker]
    transmitter = max(ours, key=lambda each: each.next_delivery)
    assert transmitter.next_delivery == links * count
    assert len(transmitter.unsettled.by_number) == STREAM_DELIVERIES_MAX
    wire.send("disposition", role=True, first=0, last=links * count - 1, state=make("accepted"))
    bench.clock.run(1_000)
    assert not transmitter.unsettled.by_number


def test_filters_and_annotations_have_limits(bench):
    address, wire = bench.new_queue("q"), bench.wire()
    filters = symbolic({"a": Described(ulong(0x174), {"a": "x" * FILTERS_MAX_BYTES})})
    source = make("source", address=address, filter=filters)
    assert wire.refusal(True, source) == "amqp:resource-limit-exceeded"
    wire.publish_all(address, [message()])
    wire.receiver(address, 1)
    annotations = symbolic({"x-long": "x" * ANNOTATIONS_MAX_BYTES})
    wire.settle(wire.take(), "modified", annotations=annotations)
    assert wire.condition("end") == "amqp:resource-limit-exceeded"


@pytest.mark.parametrize(
    "text",
    [
        f"a LIKE '%{'_' * FLOATING_MAX_CHARACTERS}%' OR b LIKE '%_%'",
        f"a LIKE '{'%' * (PERCENTS_MAX + 1)}'",
        f"{'(' * 51}a{')' * 51}",
    ],
)
def test_a_costly_filter_is_refused(text):
    with pytest.raises(ValueError, match="more than"):
        parse_sql(text, int)
