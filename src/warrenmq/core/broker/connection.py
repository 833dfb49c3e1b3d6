"""What a node knows of a client's connection, whatever its protocol."""

from collections.abc import Iterator

from mypy_extensions import mypyc_attr

from warrenmq.core.broker.holdings import Holding
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.core.runtime import Runtime

# Under the names of rabbitmqctl's columns. A table is given as its raw content, so that each
# front end can show it in its own way.
ListingRow = dict[str, object]


@mypyc_attr(allow_interpreted_subclasses=True)
class BrokerConnection:
    """The base of each protocol's connection."""

    def __init__(self, runtime: Runtime, number: int, endpoints: Endpoints) -> None:
        # Its own scope, so that a fault in its work ends nothing else.
        self.runtime = runtime
        # From `Broker.new_connection`.
        self.number = number
        self.endpoints = endpoints
        self.connected_at_ms = runtime.clock.wall_ms()

    # What happens to the socket.

    def received(self, data: bytes) -> None:
        raise NotImplementedError

    def set_stalled(self, stalled: bool) -> None:
        """The socket has not taken all that was written to it, or now has."""
        raise NotImplementedError

    def lost(self, reason: str) -> None:
        raise NotImplementedError

    # What the node and operators do.

    def drop(self, reason: str) -> None:
        """Close the socket without a word."""
        raise NotImplementedError

    def force_close(self, reason: str) -> None:
        """Tell the client why, as far as its protocol can."""
        raise NotImplementedError

    def shut_down(self, reason: str) -> None:
        """Like `force_close`, but waits for neither the cluster nor the client."""
        raise NotImplementedError

    def alarm_raised(self) -> None:
        """For a protocol that tells its client at once, and not at its next publish."""

    def unblock(self) -> None:
        """The alarm that may have held it is over."""
        raise NotImplementedError

    def cancel_forbidden(self) -> Iterator[None]:
        """End, in slices, the subscriptions that its user may no longer have."""
        raise NotImplementedError

    def follow_taps(self) -> Iterator[None]:
        """A tail or the firehose has begun or ended."""
        return iter(())

    # What they ask.

    def is_over(self) -> bool:
        """Whether all that it left behind has been cleared away."""
        raise NotImplementedError

    def has_socket(self) -> bool:
        raise NotImplementedError

    def user(self) -> str:
        """Empty until it has logged in."""
        raise NotImplementedError

    def open_vhost(self) -> str:
        """Empty until it has been let into one."""
        raise NotImplementedError

    def row(self) -> ListingRow:
        """`socket_columns`, and the rest of those that AMQP 0-9-1's listing has."""
        raise NotImplementedError

    def channel_rows(self) -> list[ListingRow]:
        return []

    def consumer_rows(self) -> list[ListingRow]:
        return []

    def session_rows(self) -> list[ListingRow]:
        """Only AMQP 1.0 has these."""
        return []

    def client_name(self) -> str:
        """The name that the client gave its connection, if any."""
        return str(self.row().get("user_provided_name") or "")

    def holdings(self, queue_id: int | None, now_ms: int) -> Iterator[list[Holding]]:
        """Of one queue, or with None of all, in parts that each take a moment."""
        return iter(())

    def socket_columns(self) -> ListingRow:
        endpoints = self.endpoints
        certificate = endpoints.certificate
        return {
            "name": endpoints.describe(),
            "host": endpoints.host,
            "port": endpoints.port,
            "peer_host": endpoints.peer_host,
            "peer_port": endpoints.peer_port,
            "ssl": bool(endpoints.tls_version),
            "ssl_protocol": endpoints.tls_version.lower(),
            "ssl_cipher": endpoints.tls_cipher,
            "peer_cert_subject": certificate.subject if certificate else "",
            "peer_cert_issuer": certificate.issuer if certificate else "",
            "connected_at": self.connected_at_ms,
        }
