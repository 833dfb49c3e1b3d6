"""Where each node takes stream clients, and so where a client is sent for a stream."""

# Interpreted: it is on no message's path.

from collections.abc import Callable
from typing import Final, NamedTuple

from warrenmq.core.broker.broker import Broker
from warrenmq.core.catalog.records import Queue
from warrenmq.protocols.stream.peer_records import Advertisement, StreamPeerRecord
from warrenmq.protocols.stream.settings import AdvertisedAddress, StreamProtocolSettings

# A node that has been linked for this long and has not advertised is without the plugin.
_ADVERTISED_WITHIN_MS: Final = 2_000


class StreamLocation(NamedTuple):
    # None while the leader is down.
    leader: AdvertisedAddress | None
    replicas: list[AdvertisedAddress]


class StreamDirectory:
    def __init__(
        self,
        broker: Broker,
        settings: StreamProtocolSettings,
        send: Callable[[str, StreamPeerRecord], None],
    ) -> None:
        self._peers = broker.peers
        self._catalog = broker.catalog
        self._clock = broker.runtime.clock
        self._send = send
        self._own = Advertisement(settings.address, settings.tls_address, False)
        # Of the nodes that are up.
        self._known = {self._peers.name: self._own}
        self._linked_ms: dict[str, int] = {}

    def reach_changed(self, node: str) -> None:
        self._known.pop(node, None)
        self._linked_ms.pop(node, None)
        if self._peers.is_up(node):
            self._linked_ms[node] = self._clock.now_ms()
            self._send(node, Advertisement(self._own.address, self._own.tls_address, True))

    def take(self, node: str, advertisement: Advertisement) -> None:
        self._known[node] = advertisement
        if advertisement.wants_reply:
            self._send(node, self._own)

    def lacks_plugin(self, node: str) -> bool:
        if node in self._known or node not in self._linked_ms:
            return False
        return self._clock.now_ms() - self._linked_ms[node] > _ADVERTISED_WITHIN_MS

    def own_address(self, with_tls: bool) -> AdvertisedAddress:
        """A client has come in by such a listener, so there is one."""
        address = self._own.tls_address if with_tls else self._own.address
        assert address is not None
        return address

    def locate(self, stream: Queue, with_tls: bool) -> StreamLocation:
        placement = self._catalog.placements[stream.id]
        leader = self._address_of(placement.leader, with_tls)
        if leader is None and self._peers.is_up(placement.leader):
            # Any node passes a publish on.
            leader = self.own_address(with_tls)
        copies = (node for node in placement.mirrors if node in placement.in_sync)
        addresses = (self._address_of(node, with_tls) for node in copies)
        return StreamLocation(leader, [each for each in addresses if each and each != leader])

    def _address_of(self, node: str, with_tls: bool) -> AdvertisedAddress | None:
        known, member = self._known.get(node), self._catalog.members.get(node)
        if known is None or member is None or member.drained:
            return None
        return known.tls_address if with_tls else known.address
