"""A run from start to end: declare, connect, move the messages, check, clean up."""

# Interpreted: `traffic.py` has the loop that is timed.

from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic, process_time
from typing import Final, NamedTuple, final

from warrenmq.client import requests
from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.errors import ClientError
from warrenmq.client.url import BrokerUrl
from warrenmq.perf.consumer import PerfConsumer
from warrenmq.perf.errors import PerfError
from warrenmq.perf.latency import LatencyHistogram
from warrenmq.perf.publisher import PerfPublisher
from warrenmq.perf.scenario import Scenario, round_robin
from warrenmq.perf.template import MessageTemplate, filler_for
from warrenmq.perf.topology import PerfTopology
from warrenmq.perf.traffic import Flow, LoadLoop, PerfProgress

DEFAULT_COUNT: Final = 1_000_000
# With one of these a queue drops messages by design, so its depth proves nothing.
_DROPPING_ARGUMENTS: Final = ("x-max-length", "x-max-length-bytes", "x-message-ttl")


class PerfResult(NamedTuple):
    messages: int
    seconds: float
    rate: float
    p50_us: int | None
    p99_us: int | None
    p999_us: int | None
    max_us: int | None
    own_cpu_seconds: float


def run(scenario: Scenario, report: Callable[[PerfProgress], None]) -> PerfResult:
    scenario.check()
    topology = PerfTopology(scenario)
    try:
        with ExitStack() as connections:
            result = _PerfRun(scenario, topology, connections).measure(report)
    except BaseException:
        if not scenario.keep:
            # What went wrong first is what the user needs to hear.
            with suppress(ClientError):
                topology.delete()
        raise
    if not scenario.keep:
        topology.delete()
    return result


@final
class _PerfRun:
    def __init__(self, scenario: Scenario, topology: PerfTopology, connections: ExitStack) -> None:
        self._scenario = scenario
        self._topology = topology
        self._connections = connections
        self._filler = filler_for(scenario.size)
        self._recent = LatencyHistogram()

    def measure(self, report: Callable[[PerfProgress], None]) -> PerfResult:
        scenario = self._scenario
        flows = self._draining_flows() if scenario.mode == "drain" else self._publishing_flows()
        consumers = [consumer for flow in flows for consumer in flow.consumers]
        started, cpu_before = monotonic(), process_time()
        for consumer in consumers:
            consumer.connection.call(requests.consume(consumer.queue, no_ack=not scenario.ack))
        loop = LoadLoop(scenario, flows, self._recent, report)
        latencies = loop.run()
        messages = self._count_filled(flows) if scenario.mode == "fill" else loop.counts().received
        seconds, cpu_seconds = monotonic() - started, process_time() - cpu_before
        for flow in flows:
            _finish(flow)
        if scenario.mode == "drain":
            self._topology.adopt_drained()
        return PerfResult(
            messages,
            round(seconds, 4),
            round(messages / seconds, 2),
            latencies.percentile(50.0),
            latencies.percentile(99.0),
            latencies.percentile(99.9),
            latencies.percentile(100.0),
            round(cpu_seconds, 3),
        )

    def _publishing_flows(self) -> list[Flow]:
        scenario = self._scenario
        self._topology.declare()
        indexes = list(range(scenario.queues))
        groups = [indexes] if scenario.fanout else [[index] for index in indexes]
        return [
            Flow(
                self._publisher(group[0]),
                [self._consumer(index) for index in group if scenario.mode == "both"],
                scenario.count or DEFAULT_COUNT,
            )
            for group in groups
        ]

    def _draining_flows(self) -> list[Flow]:
        scenario, depths = self._scenario, self._topology.depths()
        for index, depth in enumerate(depths):
            if scenario.count is not None and depth != scenario.count:
                queue = scenario.queue(index)
                raise PerfError(f"queue '{queue}' holds {depth} messages, not {scenario.count}")
        return [Flow(None, [self._consumer(index)], depth) for index, depth in enumerate(depths)]

    def _count_filled(self, flows: list[Flow]) -> int:
        scenario = self._scenario
        depths = [int(flow.goal) for flow in flows] * (scenario.queues if scenario.fanout else 1)
        if not any(name in scenario.arguments for name in _DROPPING_ARGUMENTS):
            self._topology.await_depths(depths)
        return sum(depths)

    def _publisher(self, index: int) -> PerfPublisher:
        scenario = self._scenario
        connection = self._connect(round_robin(scenario.publish, index))
        if scenario.confirm:
            connection.call(requests.select_confirms())
        template = MessageTemplate(
            scenario, scenario.entry_queue(index), self._filler, connection.frame_max
        )
        return PerfPublisher(connection, template, scenario.confirm)

    def _consumer(self, index: int) -> PerfConsumer:
        scenario = self._scenario
        connection = self._connect(round_robin(scenario.consume, index))
        connection.call(requests.limit_prefetch(scenario.prefetch))
        return PerfConsumer(connection, scenario.queue(index), scenario, self._filler, self._recent)

    def _connect(self, url: BrokerUrl) -> BlockingConnection:
        return self._connections.enter_context(self._scenario.connect(url))


def _finish(flow: Flow) -> None:
    for consumer in flow.consumers:
        if consumer.received > flow.goal:
            raise PerfError(f"queue '{consumer.queue}': more messages came than were sent")
        consumer.acknowledge()
        # A further delivery before the answer fails the run.
        consumer.connection.call(requests.cancel())
