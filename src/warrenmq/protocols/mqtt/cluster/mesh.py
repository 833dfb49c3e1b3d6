"""The exchange of news between the nodes that serve MQTT: one payload for each node and turn."""

# Interpreted: its work is for each batch, and not for each message.

from collections.abc import Callable, Iterator
from typing import Final, Protocol

from msgspec import msgpack

from warrenmq.core.broker.broker import Broker
from warrenmq.core.members.peers import Topic
from warrenmq.core.runtime import Deferred, Runtime
from warrenmq.protocols.mqtt.cluster.records import (
    ClientClaim,
    ForwardedMessage,
    MqttNews,
    decode_news,
)

# Of messages that one node has yet to acknowledge. More for it are dropped.
UNACKNOWLEDGED_MAX_WEIGHT: Final = 32 * 1024 * 1024


class NewsListener(Protocol):
    def take_news(self, node: str, news: MqttNews, done: Callable[[], None]) -> None:
        """`done` acknowledges it."""

    def introduce(self, node: str) -> Iterator[ClientClaim | tuple[str, bytes, bool]]:
        """All that a node which has just greeted needs to know."""

    def forget(self, node: str) -> None: ...


class _MqttPeer:
    def __init__(self) -> None:
        self.news = MqttNews()
        self.news_weight = 0
        # The weight of each of its unacknowledged numbers.
        self.unacknowledged: dict[int, int] = {}
        self.weight = 0


class MqttMesh:
    def __init__(self, broker: Broker, runtime: Runtime, listener: NewsListener) -> None:
        self._broker = broker
        self._runtime = runtime
        self._listener = listener
        self._nodes: dict[str, _MqttPeer] = {}
        self._flush = Deferred(runtime, self._send_news)
        # Of the news that is being gathered, and of the last that was meant for all.
        self._number = 1
        self._announced = 0
        self._waiters: dict[int, list[Callable[[], None]]] = {}
        broker.peers.listen(Topic.MQTT, self._received)
        broker.peers.watch(self._reach_changed)
        for node in broker.catalog.members:
            self._greet(node)

    def announce_filter(self, vhost: str, key: bytes, is_wanted: bool) -> None:
        for peer in self._nodes.values():
            peer.news.filters.append((vhost, key, is_wanted))
            self._announced = self._number
            self._flush.request_write()

    def announce_client(self, claim: ClientClaim) -> None:
        for peer in self._nodes.values():
            peer.news.claims.append(claim)
            self._announced = self._number
            self._flush.request_write()

    def tell(self, node: str, claim: ClientClaim) -> None:
        self._nodes[node].news.claims.append(claim)
        self._flush.request_write()

    def is_settled(self) -> bool:
        """Whether every node that is up has acted on all that has been announced."""
        return not self._is_awaited(self._announced)

    def when_settled(self, action: Callable[[], None]) -> None:
        if self.is_settled():
            action()
        else:
            self._waiters.setdefault(self._announced, []).append(action)

    def forward(
        self, nodes: list[str], vhost: str, messages: list[ForwardedMessage], weight: int
    ) -> None:
        for node in nodes:
            peer = self._nodes.get(node)
            if peer is None or peer.weight > UNACKNOWLEDGED_MAX_WEIGHT:
                self._broker.statistics.mqtt_dropped += len(messages)
                continue
            peer.news.messages.setdefault(vhost, []).extend(messages)
            peer.news_weight += weight
            peer.weight += weight
            self._flush.request_write()

    def _is_awaited(self, number: int) -> bool:
        return number == self._number or any(
            number in peer.unacknowledged for peer in self._nodes.values()
        )

    def _send_news(self) -> None:
        number, self._number = self._number, self._number + 1
        for node, peer in self._nodes.items():
            news = peer.news
            if news.claims or news.filters or news.messages:
                news.number = number
                peer.unacknowledged[number] = peer.news_weight
            elif not news.acknowledged:
                continue
            peer.news, peer.news_weight = MqttNews(), 0
            self._broker.peers.send(node, Topic.MQTT, msgpack.encode(news))
        self._wake([number])

    def _wake(self, numbers: list[int]) -> None:
        for number in numbers:
            if number in self._waiters and not self._is_awaited(number):
                for action in self._waiters.pop(number):
                    action()

    def _received(self, node: str, payload: bytes) -> None:
        news = decode_news(payload)
        if news.hello and node not in self._nodes:
            self._nodes[node] = _MqttPeer()
            # Ours may have come before its plugin had started.
            self._greet(node)
            self._runtime.in_slices(self._introduce(node, self._nodes[node]))
        peer = self._nodes.get(node)
        if peer is None:
            return
        for number in news.acknowledged:
            peer.weight -= peer.unacknowledged.pop(number, 0)
        self._wake(news.acknowledged)
        if news.number:
            self._listener.take_news(node, news, lambda: self._acknowledge(peer, news.number))

    def _acknowledge(self, peer: _MqttPeer, number: int) -> None:
        peer.news.acknowledged.append(number)
        self._flush.request_write()

    def _introduce(self, node: str, peer: _MqttPeer) -> Iterator[None]:
        for item in self._listener.introduce(node):
            if isinstance(item, ClientClaim):
                peer.news.claims.append(item)
            else:
                peer.news.filters.append(item)
            self._flush.request_write()
            yield
            if self._nodes.get(node) is not peer:
                return

    def _greet(self, node: str) -> None:
        if node != self._broker.peers.name:
            self._broker.peers.send(node, Topic.MQTT, msgpack.encode(MqttNews(hello=True)))

    def _reach_changed(self, node: str) -> None:
        if self._nodes.pop(node, None) is not None:
            self._listener.forget(node)
            self._wake(list(self._waiters))
        self._greet(node)
