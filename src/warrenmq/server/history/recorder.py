"""Keeps the cluster's last hour in every node's memory, so that it outlives any of them.

A node sends its samples, and what it has to say of itself, to all the others. Whenever it gains a
link it asks for what it has missed. Release 0.1.0 ignores the topic, and adds nothing.
"""

from collections.abc import Callable, Iterator
from typing import Final

from msgspec import Struct, msgpack

from warrenmq.core.broker.broker import Broker
from warrenmq.core.members.peers import Topic
from warrenmq.core.runtime import Timer
from warrenmq.server.history.events import ClusterEvent, ClusterEvents
from warrenmq.server.history.sampler import Sampler
from warrenmq.server.history.samples import STEP_MS, Sample, Samples
from warrenmq.server.history.witness import Witness

# One peer is asked at a time, or each would send the whole hour. This is how long it has.
_ANSWER_MS: Final = 2_000
_SAMPLES_AT_ONCE: Final = 256


class HistoryRequest(Struct, tag="HistoryRequest"):
    holdings: dict[int, int]


class HistoryNews(Struct, tag="HistoryNews"):
    samples: list[Sample] = []
    events: list[ClusterEvent] = []
    ends_answer: bool = False


_DECODER: Final = msgpack.Decoder(HistoryRequest | HistoryNews)


class HistoryRecorder:
    """Made once the node has caught up with the catalog, whose past is no news."""

    def __init__(self, broker: Broker, has_majority: Callable[[], bool]) -> None:
        self.samples = Samples()
        self.events = ClusterEvents()
        self.witness = Witness(broker, has_majority, self._witnessed)
        # A fault costs one sample, or one answer.
        self._runtime = broker.runtime.scope("the cluster's history", lambda _: None)
        self._catalog, self._peers = broker.catalog, broker.peers
        self._started_ms = self._runtime.clock.wall_ms()
        self._to_ask: dict[str, None] = {}
        self._asked: tuple[str, Timer] | None = None
        self._sampler = Sampler(broker, self._runtime, self._sampled)
        self._peers.listen(Topic.HISTORY, self._received)
        self._peers.watch(self._reach_changed)
        for name in self._catalog.members:
            self._reach_changed(name)

    def _sampled(self, sample: Sample) -> None:
        self.samples.add(sample, sample.step)
        self._tell_all(HistoryNews([sample]))
        self.samples.forget_old(sample.step)
        self.events.forget_old(sample.step * STEP_MS)
        self.witness.forget_old()

    def _witnessed(self, event: ClusterEvent) -> None:
        self.events.add(event)
        if event.is_own_report:
            self._tell_all(HistoryNews(events=[event]))

    def _tell_all(self, news: HistoryNews) -> None:
        payload = msgpack.encode(news)
        for name in self._catalog.members.keys() - {self._peers.name}:
            self._peers.send(name, Topic.HISTORY, payload)

    def _reach_changed(self, node: str) -> None:
        if node != self._peers.name and self._peers.is_up(node):
            self._to_ask[node] = None
            if self._asked is None:
                self._ask_next()

    def _ask_next(self) -> None:
        if self._asked is not None:
            self._asked[1].cancel()
            self._asked = None
        if self._to_ask:
            node = next(iter(self._to_ask))
            del self._to_ask[node]
            request = HistoryRequest(self.samples.holdings())
            self._peers.send(node, Topic.HISTORY, msgpack.encode(request))
            self._asked = node, self._runtime.call_later(_ANSWER_MS, self._ask_next)

    def _received(self, node: str, payload: bytes) -> None:
        message = _DECODER.decode(payload)
        if isinstance(message, HistoryRequest):
            self._runtime.in_slices(self._answer(node, message))
            return
        now = self._runtime.clock.wall_ms() // STEP_MS
        for sample in message.samples:
            self.samples.add(sample, now)
        # Since its start it has had its own view. That of a peer that was cut off would mislead.
        missed = [e for e in message.events if e.is_own_report or e.wall_ms < self._started_ms]
        if missed:
            self.events.adopt(missed)
        if message.ends_answer and self._asked is not None and self._asked[0] == node:
            self._ask_next()

    def _answer(self, node: str, request: HistoryRequest) -> Iterator[None]:
        samples: list[Sample] = []
        for of_step in self.samples.beyond(request.holdings, self._peers.name):
            samples += of_step
            if len(samples) >= _SAMPLES_AT_ONCE:
                self._peers.send(node, Topic.HISTORY, msgpack.encode(HistoryNews(samples)))
                samples = []
            yield
        last = HistoryNews(samples, self.events.oldest_first, ends_answer=True)
        self._peers.send(node, Topic.HISTORY, msgpack.encode(last))
