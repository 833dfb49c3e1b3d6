"""All the client connections of one node, in every protocol."""

from collections.abc import Callable, Iterator
from typing import final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.connection import BrokerConnection
from warrenmq.core.broker.sockets import Endpoints, Socket
from warrenmq.core.catalog.records import Permission, User, Vhost
from warrenmq.core.catalog.state import Change

# The second last tells how much the socket has taken that the client has not received. The last
# is to be called when the connection has opened, when it is over, and when its socket has gone.
ConnectionFactory = Callable[
    [Broker, Socket, Endpoints, Callable[[], int], Callable[[BrokerConnection], None]],
    BrokerConnection,
]


@final
class ClientService:
    """Accepts connections, and closes or blocks them when the node or the catalog says so."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.settings = broker.settings
        self.statistics = broker.statistics
        # By number. A connection stays until all that it left behind has been cleared away.
        self.connections: dict[int, BrokerConnection] = {}
        # Those that are not open yet, oldest first.
        self._starting: dict[int, BrokerConnection] = {}
        # Those that are over, while their sockets are still open.
        self._lingering: dict[int, BrokerConnection] = {}
        self._is_closed = False
        self._are_taps_changed = self._is_following_taps = False
        broker.catalog.watch(self._catalog_changed)
        broker.router.taps.watch(self._taps_changed)

    def accept(
        self,
        connect: ConnectionFactory,
        socket: Socket,
        endpoints: Endpoints,
        kernel_bytes: Callable[[], int] = int,
    ) -> BrokerConnection | None:
        if self._is_closed:
            socket.abort()
            return None
        if len(self._starting) >= self.settings.handshakes_max:
            oldest = self._starting.pop(next(iter(self._starting)))
            oldest.drop(f"the oldest of {self.settings.handshakes_max} unfinished handshakes")
        connection = connect(self._broker, socket, endpoints, kernel_bytes, self._changed)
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
        was_blocked, self._broker.alarm = self._broker.alarm is not None, reason
        if reason is None:
            self._broker.offsets_in_alarm = 0
        if reason is None or not was_blocked:
            self._broker.runtime.in_slices(self._follow_alarm(reason is not None))

    def _follow_alarm(self, is_raised: bool) -> Iterator[None]:
        for connection in list(self.connections.values()):
            if is_raised != (self._broker.alarm is not None):
                return
            connection.runtime.run(connection.alarm_raised if is_raised else connection.unblock)
            yield

    def _taps_changed(self) -> None:
        self._are_taps_changed = True
        if not self._is_following_taps:
            self._is_following_taps = True
            self._broker.runtime.in_slices(self._follow_taps())

    def _follow_taps(self) -> Iterator[None]:
        while self._are_taps_changed:
            self._are_taps_changed = False
            for connection in list(self.connections.values()):
                yield from connection.follow_taps()
                yield
        self._is_following_taps = False

    def _changed(self, connection: BrokerConnection) -> None:
        self._starting.pop(connection.number, None)
        if connection.is_over():
            self.connections.pop(connection.number, None)
            if connection.has_socket():
                self._lingering[connection.number] = connection
            else:
                self._lingering.pop(connection.number, None)

    def _catalog_changed(self, changes: list[Change]) -> None:
        deleted = [old for old, new in changes if new is None and isinstance(old, User | Vhost)]
        if deleted or any(isinstance(old, Permission) for old, _ in changes):
            users = {each.name for each in deleted if isinstance(each, User)}
            # Once every watcher has seen the change, as closing a connection calls on the queues.
            self._broker.runtime.in_slices(self._enforce_access(users))

    def _enforce_access(self, deleted_users: set[str]) -> Iterator[None]:
        catalog = self._broker.catalog
        for connection in list(self.connections.values()):
            yield
            user, vhost = connection.user(), connection.open_vhost()
            if user in deleted_users and user not in catalog.users:
                connection.force_close(f"user '{user}' is deleted")
            elif not vhost:
                continue
            elif vhost not in catalog.vhosts:
                connection.force_close(f"vhost '{vhost}' is deleted")
            else:
                yield from connection.cancel_forbidden()
