"""Takes this node's sample at the end of each step, whether or not anyone is watching."""

from collections import Counter
from collections.abc import Callable, Iterator

from warrenmq.core.broker.broker import Broker
from warrenmq.core.runtime import Runtime
from warrenmq.server.history.samples import STEP_MS, Figures, Sample, encode_figures


class Sampler:
    """It reads two numbers of each queue and each channel, in slices."""

    def __init__(self, broker: Broker, runtime: Runtime, taken: Callable[[Sample], None]) -> None:
        self._broker = broker
        self._runtime = runtime
        self._taken = taken
        # The running totals by vhost, as of the last sample.
        self._published: Counter[str] = Counter()
        self._delivered: Counter[str] = Counter()
        self._counted_ms = runtime.clock.now_ms()
        self._wait()

    def _wait(self) -> None:
        self._runtime.call_later(STEP_MS - self._runtime.clock.wall_ms() % STEP_MS, self._begin)

    def _begin(self) -> None:
        self._wait()
        # A timer may fire a moment early, and then does so again on time.
        step, late_ms = divmod(self._runtime.clock.wall_ms(), STEP_MS)
        if late_ms < STEP_MS * 0.9:
            self._runtime.in_slices(self._sample(step))

    def _sample(self, step: int) -> Iterator[None]:
        published: Counter[str] = Counter()
        delivered: Counter[str] = Counter()
        now_ms = self._runtime.clock.now_ms()
        yield from self._broker.statistics.add_up_messages(published, delivered)
        ready: Counter[str] = Counter()
        unacked: Counter[str] = Counter()
        yield from self._broker.queues.add_up_lengths(ready, unacked)
        seconds = max(now_ms - self._counted_ms, 1) / 1000
        ins, outs = published - self._published, delivered - self._delivered
        self._published, self._delivered, self._counted_ms = published, delivered, now_ms
        figures: dict[str, Figures] = {
            vhost: (ins[vhost] / seconds, outs[vhost] / seconds, ready[vhost], unacked[vhost])
            for vhost in {*ins, *outs, *ready}
        }
        self._taken(Sample(self._broker.peers.name, step, encode_figures(figures)))
