"""What a node's stream connections share, and its talk with the other nodes about them."""

# Interpreted: it is on no message's path.

from collections import Counter

from msgspec import msgpack

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.statistics import LoginCounts
from warrenmq.core.members.peers import Topic
from warrenmq.protocols.stream.directory import StreamDirectory
from warrenmq.protocols.stream.groups.coordinator import GroupCoordinator
from warrenmq.protocols.stream.groups.rosters import LocalRosters
from warrenmq.protocols.stream.peer_records import (
    Advertisement,
    GroupOrders,
    GroupRoster,
    RosterQuery,
    StreamPeerRecord,
    decode_record,
)
from warrenmq.protocols.stream.settings import StreamProtocolSettings


class StreamProtocolService:
    def __init__(self, broker: Broker, settings: StreamProtocolSettings) -> None:
        self.broker = broker
        self.settings = settings
        self.logins = broker.statistics.logins.setdefault("stream", LoginCounts())
        self.error_counts: Counter[int] = broker.statistics.stream_errors
        # The log has the fault. Rosters are repeated until they are answered, so groups go on.
        self._runtime = broker.runtime.scope("the stream protocol's groups", lambda _: None)
        self.directory = StreamDirectory(broker, settings, self._send)
        shared = self._runtime, broker.peers, broker.catalog, self.directory.lacks_plugin
        self.rosters = LocalRosters(*shared, self._send)
        self._coordinator = GroupCoordinator(*shared, self._send)
        broker.peers.listen(Topic.STREAM_CLIENTS, self._received)
        broker.peers.watch(self._reach_changed)
        for node in sorted(broker.catalog.members.keys() - {broker.peers.name}):
            self.directory.reach_changed(node)

    def stop(self) -> None:
        self._runtime.close()

    def _send(self, node: str, record: StreamPeerRecord) -> None:
        if node == self.broker.peers.name:
            self._runtime.defer(lambda: self._take(node, record))
        else:
            self.broker.peers.send(node, Topic.STREAM_CLIENTS, msgpack.encode(record))

    def _received(self, node: str, payload: bytes) -> None:
        record = decode_record(payload)
        self._runtime.run(lambda: self._take(node, record))

    def _take(self, node: str, record: StreamPeerRecord) -> None:
        match record:
            case Advertisement():
                self.directory.take(node, record)
                self.rosters.repeat_to(node)
            case GroupRoster():
                self._coordinator.take(node, record)
            case GroupOrders():
                self.rosters.obey(node, record)
            case RosterQuery():
                self.rosters.answer(node, record)

    def _reach_changed(self, node: str) -> None:
        self.directory.reach_changed(node)
        self._runtime.run(self.rosters.watch_leaders)
        self._runtime.run(lambda: self._coordinator.reach_changed(node))
