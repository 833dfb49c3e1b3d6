"""The events of one connection, and of its channels and consumers, whatever its protocol."""

from contextlib import suppress
from ipaddress import ip_address

from warrenmq.core.broker.events.reporter import EventReporter
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.records import Owner
from warrenmq.core.catalog.wording import pid
from warrenmq.core.message.tables import decode_text


class ClientEvents:
    """Reports them. While nothing is bound to the event exchange, only a refusal costs anything."""

    def __init__(
        self, reporter: EventReporter, owner: Owner, endpoints: Endpoints, via: str, protocol: str
    ) -> None:
        """`protocol` is as RabbitMQ's events spell it."""
        self._reporter = reporter
        self._owner = owner
        self._endpoints = endpoints
        self._via = via
        self._protocol = protocol
        self._user = ""
        self._vhost = ""

    def actor(self, user: str) -> Actor:
        return Actor(user, self._via, self._endpoints.peer_host, self._endpoints.describe())

    def logged_in(self, user: str, mechanism: str) -> None:
        if self._reporter.is_wanted():
            fields = self._login(mechanism) | {"name": user}
            self._reporter.publish("user.authentication.success", fields)

    def login_refused(self, user: str, mechanism: str, reason: str) -> None:
        details = self._login(mechanism) if self._reporter.is_wanted() else {}
        self._reporter.login_refused(self.actor(user), reason, details)

    def access_refused(self, user: str, reason: str) -> None:
        self._reporter.access_refused(self.actor(user), reason)

    def identify(self, user: str, vhost: str) -> None:
        """In place of `opened`, for a connection that makes one of these for each event."""
        self._user, self._vhost = user, vhost

    def opened(self, user: str, vhost: str, terms: dict[str, object]) -> None:
        """`terms` is what the protocol has negotiated."""
        self._user, self._vhost = user, vhost
        if self._reporter.is_wanted():
            endpoints, certificate = self._endpoints, self._endpoints.certificate
            fields: dict[str, object] = {
                "type": "network",
                "port": endpoints.port,
                "ssl_protocol": endpoints.tls_version.lower(),
                "ssl_cipher": endpoints.tls_cipher,
                "peer_cert_subject": certificate.subject if certificate else "",
                "peer_cert_issuer": certificate.issuer if certificate else "",
            }
            self._publish("connection.created", self._connection() | self._peer() | fields | terms)

    def closed(self, terms: dict[str, object]) -> None:
        if self._reporter.is_wanted():
            self._publish("connection.closed", self._connection() | terms)

    def channel_opened(self, number: int) -> None:
        if self._reporter.is_wanted():
            self._publish("channel.created", self._channel(number))

    def channel_closed(self, number: int) -> None:
        if self._reporter.is_wanted():
            self._publish("channel.closed", self._channel(number))

    def consumer_started(
        self, channel: int, queue: str, tag: bytes, options: dict[str, object]
    ) -> None:
        if self._reporter.is_wanted():
            self._publish("consumer.created", self._consumer(channel, queue, tag) | options)

    def consumer_ended(self, channel: int, queue: str, tag: bytes) -> None:
        if self._reporter.is_wanted():
            self._publish("consumer.deleted", self._consumer(channel, queue, tag))

    def _publish(self, key: str, fields: dict[str, object]) -> None:
        self._reporter.publish(key, fields | {"vhost": self._vhost}, Actor(self._user))

    def _pid(self, channel: int) -> str:
        return pid(self._owner.node, self._owner.boot, self._owner.connection, channel)

    def _peer(self) -> dict[str, object]:
        endpoints = self._endpoints
        return {
            "host": erlang_address(endpoints.host),
            "peer_host": erlang_address(endpoints.peer_host),
            "peer_port": endpoints.peer_port,
            "protocol": self._protocol,
            "ssl": bool(endpoints.tls_version),
        }

    def _login(self, mechanism: str) -> dict[str, object]:
        return self._peer() | {
            "auth_mechanism": mechanism,
            "connection_name": self._endpoints.describe(),
            "connection_type": "network",
        }

    def _connection(self) -> dict[str, object]:
        name, node = self._endpoints.describe(), self._owner.node
        return {"name": name, "node": node, "pid": self._pid(0), "user": self._user}

    def _channel(self, number: int) -> dict[str, object]:
        return {
            "name": f"{self._endpoints.describe()} ({number})",
            "number": number,
            "pid": self._pid(number),
            "connection": self._pid(0),
            "user": self._user,
        }

    def _consumer(self, channel: int, queue: str, tag: bytes) -> dict[str, object]:
        return {"channel": self._pid(channel), "queue": queue, "consumer_tag": decode_text(tag)}


def erlang_address(host: str) -> str:
    """Such as `{127,0,0,1}`."""
    with suppress(ValueError):
        packed = ip_address(host).packed
        width = 1 if len(packed) == 4 else 2
        parts = [int.from_bytes(packed[at : at + width]) for at in range(0, len(packed), width)]
        return f"{{{','.join(map(str, parts))}}}"
    return host
