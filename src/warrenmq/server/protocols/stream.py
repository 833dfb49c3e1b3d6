"""Starts the stream protocol."""

from collections.abc import Callable

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.connection import BrokerConnection
from warrenmq.core.broker.sockets import Endpoints, Socket
from warrenmq.protocols.stream.service import StreamProtocolService
from warrenmq.protocols.stream.settings import AdvertisedAddress, StreamProtocolSettings
from warrenmq.server.config.protocols import ProtocolSettings
from warrenmq.server.links.names import host_of
from warrenmq.server.protocols import StartedProtocol


def start(broker: Broker, settings: ProtocolSettings) -> StartedProtocol:
    def of_this_core(address: AdvertisedAddress | None) -> AdvertisedAddress | None:
        if address is None or not settings.listeners:
            return None
        return address[0] or host_of(broker.peers.name), address[1] + settings.port_shift

    own = settings.own
    assert isinstance(own, StreamProtocolSettings)
    service = StreamProtocolService(
        broker,
        own._replace(address=of_this_core(own.address), tls_address=of_this_core(own.tls_address)),
    )

    def connect(
        _: Broker,
        socket: Socket,
        endpoints: Endpoints,
        kernel_bytes: Callable[[], int],
        on_change: Callable[[BrokerConnection], None],
    ) -> BrokerConnection:
        from warrenmq.protocols.stream.connection import StreamConnection

        return StreamConnection(service, socket, endpoints, kernel_bytes, on_change)

    return StartedProtocol(connect, service.stop)
