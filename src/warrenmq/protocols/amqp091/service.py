"""All the client connections of one node."""

from collections.abc import Callable, Iterator
from typing import final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.broker.sockets import Endpoints, Socket
from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.records import Permission, Placement, Queue, User, Vhost
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.members.peers import Peers
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.connection.connection import Connection
from warrenmq.protocols.amqp091.connection.lifecycle import State


@final
class ClientService:
    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        changes: Changes,
        router: Router,
        queues: QueueService,
        settings: ClientSettings,
    ) -> None:
        self.settings = settings
        # By number. A connection stays until all that it left behind has been cleared away.
        self.connections: dict[int, Connection] = {}
        self._broker = Broker(runtime, peers, catalog, changes, router, queues, settings)
        self.statistics = self._broker.statistics
        # Those that are not open yet, oldest first.
        self._starting: dict[int, Connection] = {}
        # Those that are over, while their sockets are still open.
        self._lingering: dict[int, Connection] = {}
        self._last_number = 0
        self._is_closed = False
        catalog.watch(self._catalog_changed)

    def accept(
        self, socket: Socket, endpoints: Endpoints, kernel_bytes: Callable[[], int] = int
    ) -> Connection | None:
        """`kernel_bytes` tells how much the socket has taken that the client has not received."""
        if self._is_closed:
            socket.abort()
            return None
        if len(self._starting) >= self.settings.handshakes_max:
            oldest = self._starting.pop(next(iter(self._starting)))
            oldest.drop(f"the oldest of {self.settings.handshakes_max} unfinished handshakes")
        self._last_number += 1
        connection = Connection(
            self._broker, self._last_number, socket, endpoints, kernel_bytes, self._changed
        )
        self.connections[connection.number] = connection
        self._starting[connection.number] = connection
        return connection

    def close_all(self, reason: str) -> None:
        """Tell every client why, close its socket, and accept no more."""
        self._is_closed = True
        for connection in [*self.connections.values(), *self._lingering.values()]:
            connection.shut_down(reason)

    def set_blocked(self, reason: str | None) -> None:
        """While there is a reason, a connection is not read beyond its next publish."""
        self._broker.alarm = reason
        if reason is None:
            self._broker.runtime.in_slices(self._unblock())

    def _unblock(self) -> Iterator[None]:
        for connection in list(self.connections.values()):
            if self._broker.alarm is not None:
                return
            connection.runtime.run(connection.unblock)
            yield

    def _changed(self, connection: Connection) -> None:
        self._starting.pop(connection.number, None)
        if connection.state is State.CLOSED:
            self.connections.pop(connection.number, None)
            if connection.has_socket():
                self._lingering[connection.number] = connection
            else:
                self._lingering.pop(connection.number, None)

    def _catalog_changed(self, changes: list[Change]) -> None:
        if not all(isinstance(new or old, Placement) for old, new in changes):
            self._broker.routes.clear()
        is_access_reduced = False
        for old, new in changes:
            if isinstance(old, Queue) and new is None:
                self._queue_deleted(old)
            elif isinstance(old, Permission):
                is_access_reduced = True
                if new is None:
                    self._broker.routes.drop_table(old.vhost, old.user)
            elif isinstance(old, User | Vhost) and new is None:
                is_access_reduced = True
        if is_access_reduced:
            # Once every watcher has seen the change, as closing a connection calls on the queues.
            self._broker.runtime.in_slices(self._enforce_access())

    def _queue_deleted(self, queue: Queue) -> None:
        connection = self.connections.get(queue.owner.connection) if queue.owner else None
        if connection is not None and connection.session is not None:
            connection.session.exclusive_queues.discard(queue.id)

    def _enforce_access(self) -> Iterator[None]:
        catalog = self._broker.catalog
        for connection in list(self.connections.values()):
            yield
            terms = connection.terms
            if terms.user and terms.user not in catalog.users:
                connection.force_close(f"user '{terms.user}' is deleted")
            elif connection.channels is None:
                continue
            elif terms.vhost not in catalog.vhosts:
                connection.force_close(f"vhost '{terms.vhost}' is deleted")
            else:
                for channel in list(connection.channels.by_number.values()):
                    connection.runtime.run(channel.consumers.cancel_forbidden)
                    yield
