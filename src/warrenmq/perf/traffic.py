"""The loop that moves a run's messages."""

from collections.abc import Callable
from select import select
from time import monotonic_ns
from typing import Final, NamedTuple, final

from mypy_extensions import i64

from warrenmq.perf.consumer import PerfConsumer
from warrenmq.perf.errors import PerfError
from warrenmq.perf.latency import LatencyHistogram
from warrenmq.perf.publisher import PerfPublisher
from warrenmq.perf.scenario import Scenario

_SECOND_NS: Final = 1_000_000_000
_NO_LIMIT: Final = 1 << 62


class MessageCounts(NamedTuple):
    published: int
    confirmed: int
    received: int


class PerfProgress(NamedTuple):
    """What happened in about a second, as rates, up to `elapsed` seconds into the run."""

    elapsed: float
    rates: MessageCounts
    p50_us: int | None
    p99_us: int | None


@final
class Flow:
    """A publisher and the consumers of its messages. To fill or to drain takes only one side."""

    def __init__(
        self, publisher: PerfPublisher | None, consumers: list[PerfConsumer], goal: i64
    ) -> None:
        self.publisher = publisher
        self.consumers = consumers
        self.goal = goal

    def publish(self, due: i64, backlog: i64) -> bool:
        if self.publisher is None:
            return False
        limit = min(due, self.goal)
        for consumer in self.consumers:
            limit = min(limit, consumer.received + backlog)
        return self.publisher.publish(limit)

    def stop_publishing(self) -> None:
        if self.publisher is not None:
            self.goal = self.publisher.sent

    def is_done(self) -> bool:
        publisher = self.publisher
        if publisher is not None and (publisher.sent < self.goal or not publisher.is_settled()):
            return False
        return all(consumer.received >= self.goal for consumer in self.consumers)


@final
class LoadLoop:
    def __init__(
        self,
        scenario: Scenario,
        flows: list[Flow],
        recent: LatencyHistogram,
        report: Callable[[PerfProgress], None],
    ) -> None:
        """The consumers add to `recent`, which is reported and emptied once a second."""
        self._latencies = LatencyHistogram()
        self._scenario = scenario
        self._flows = flows
        self._recent = recent
        self._report = report
        self._publishers = [flow.publisher for flow in flows if flow.publisher is not None]
        self._consumers = [consumer for flow in flows for consumer in flow.consumers]
        self._readers: dict[int, PerfPublisher | PerfConsumer] = {
            publisher.connection.descriptor: publisher for publisher in self._publishers
        }
        for consumer in self._consumers:
            self._readers[consumer.connection.descriptor] = consumer
        self._descriptors = list(self._readers)
        self._connections = [reader.connection for reader in self._readers.values()]
        self._started_ns: i64 = monotonic_ns()
        self._reported_ns = self._started_ns
        self._moved_ns = self._started_ns
        self._reported = MessageCounts(0, 0, 0)

    def counts(self) -> MessageCounts:
        return MessageCounts(
            sum([int(publisher.sent) for publisher in self._publishers]),
            sum([int(publisher.confirmed()) for publisher in self._publishers]),
            sum([int(consumer.received) for consumer in self._consumers]),
        )

    def run(self) -> LatencyHistogram:
        rate, backlog = self._scenario.rate, self._scenario.backlog
        stop_ns: i64 = self._started_ns + int(self._scenario.seconds * _SECOND_NS)
        # Deliveries may have come in one read with the answer to basic.consume.
        for consumer in self._consumers:
            consumer.read()
        while True:
            now_ns: i64 = monotonic_ns()
            if now_ns >= self._reported_ns + _SECOND_NS:
                self._report_progress(now_ns)
            if now_ns >= stop_ns:
                stop_ns = _NO_LIMIT
                for flow in self._flows:
                    flow.stop_publishing()
            wake_ns = min(stop_ns, self._reported_ns + _SECOND_NS)
            due = _NO_LIMIT
            if rate:
                due = int(now_ns - self._started_ns) * rate // _SECOND_NS + 1
                wake_ns = min(wake_ns, self._started_ns + i64(due * _SECOND_NS // rate) + 1)
            for flow in self._flows:
                if flow.publish(due, backlog):
                    wake_ns = now_ns
            unflushed = [each.descriptor for each in self._connections if not each.flush()]
            if all(flow.is_done() for flow in self._flows):
                break
            self._read_until(wake_ns, unflushed)
        self._recent.move_to(self._latencies)
        return self._latencies

    def _read_until(self, wake_ns: i64, unflushed: list[int]) -> None:
        seconds = max(0, int(wake_ns) - monotonic_ns()) / _SECOND_NS
        for descriptor in select(self._descriptors, unflushed, (), seconds)[0]:
            reader = self._readers[descriptor]
            reader.connection.receive()
            reader.read()

    def _report_progress(self, now_ns: i64) -> None:
        counts, recent = self.counts(), self._recent
        seconds = int(now_ns - self._reported_ns) / _SECOND_NS
        rates = MessageCounts(
            round((counts.published - self._reported.published) / seconds),
            round((counts.confirmed - self._reported.confirmed) / seconds),
            round((counts.received - self._reported.received) / seconds),
        )
        elapsed = int(now_ns - self._started_ns) / _SECOND_NS
        self._report(PerfProgress(elapsed, rates, recent.percentile(50.0), recent.percentile(99.0)))
        recent.move_to(self._latencies)
        if counts != self._reported:
            self._moved_ns = now_ns
        elif int(now_ns - self._moved_ns) >= self._scenario.timeout * _SECOND_NS:
            raise self._stalled(counts)
        self._reported = counts
        self._reported_ns = now_ns

    def _stalled(self, counts: MessageCounts) -> PerfError:
        state = f"{counts.published} published, {counts.confirmed} confirmed"
        state += f", {counts.received} received"
        for connection in self._connections:
            if connection.blocked_by:
                state = f"{connection.url} blocks publishers: {connection.blocked_by}"
        return PerfError(f"nothing has moved for {self._scenario.timeout:g} s ({state})")
