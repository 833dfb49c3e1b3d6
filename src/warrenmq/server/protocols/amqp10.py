"""AMQP 1.0 needs no plugin and has no port of its own. Its first client loads it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.connection import BrokerConnection
from warrenmq.core.broker.sockets import Endpoints, Socket

if TYPE_CHECKING:
    from warrenmq.protocols.amqp10.service import Amqp10Service


class Amqp10Factory:
    def __init__(self, default_vhost: str) -> None:
        self._default_vhost = default_vhost
        self._service: Amqp10Service | None = None

    def __call__(
        self,
        broker: Broker,
        socket: Socket,
        endpoints: Endpoints,
        kernel_bytes: Callable[[], int],
        on_change: Callable[[BrokerConnection], None],
    ) -> BrokerConnection:
        from warrenmq.protocols.amqp10.connection.connection import Connection
        from warrenmq.protocols.amqp10.service import Amqp10Service

        if self._service is None:
            self._service = Amqp10Service(broker, self._default_vhost)
        return Connection(self._service, socket, endpoints, kernel_bytes, on_change)
