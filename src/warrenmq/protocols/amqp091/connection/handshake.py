"""From connection.start to connection.open-ok: the login, the limits and the vhost."""

import platform
from typing import Final, final

from mypy_extensions import i64

from warrenmq import __version__
from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.core.message.tables import decode_table, encode_table
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import (
    Arguments,
    long,
    long_string,
    short,
    short_string,
)
from warrenmq.protocols.amqp091.codec.errors import (
    CommandInvalidError,
    LoginRefusedError,
    NotAllowedError,
)
from warrenmq.protocols.amqp091.codec.frames import FRAME_MIN_BYTES
from warrenmq.protocols.amqp091.connection.login import log_in, mechanisms_for
from warrenmq.protocols.amqp091.connection.outbox import Outbox

CAPABILITIES: Final = (
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
)
_PLATFORM: Final = f"Python {platform.python_version()}"


@final
class Terms:
    """What the handshake has settled so far."""

    def __init__(self) -> None:
        self.user = ""
        self.vhost = ""
        self.mechanism = ""
        self.frame_max = 0
        self.channel_max = 0
        self.heartbeat = 0
        # The content of the client's table, and what we act on in it.
        self.client_properties = b""
        self.product = ""
        self.connection_name = ""
        self.hears_login_refusal = False
        self.hears_cancel = False
        self.hears_blocked = False


@final
class Handshake:
    def __init__(self, broker: Broker, endpoints: Endpoints, outbox: Outbox, terms: Terms) -> None:
        self._broker = broker
        self._endpoints = endpoints
        self._outbox = outbox
        self._terms = terms
        self._expected: i64 = methods.CONNECTION_START_OK
        # Why the login was refused, in words that are not for the client.
        self.refusal = ""

    def start(self) -> None:
        cluster = self._broker.catalog.cluster
        properties: dict[str, object] = {
            "capabilities": dict.fromkeys(CAPABILITIES, True),
            "cluster_name": cluster.name if cluster else self._broker.peers.name,
            "copyright": "Copyright (c) the WarrenMQ authors",
            "information": "A clustered message broker, compatible with RabbitMQ 3.13",
            "platform": _PLATFORM,
            "product": "WarrenMQ",
            "version": __version__,
        }
        mechanisms = " ".join(mechanisms_for(self._broker.settings, self._endpoints))
        fields = [encode_table(properties), mechanisms.encode(), b"en_US"]
        version = bytes([0, 9])
        self._outbox.method(
            0, methods.CONNECTION_START, version + b"".join([long_string(f) for f in fields])
        )

    def step(self, arguments: Arguments) -> bool:
        """Take the client's next method. True once the connection is open."""
        if arguments.method != self._expected:
            raise CommandInvalidError("unexpected method during the connection's handshake")
        if arguments.method == methods.CONNECTION_START_OK:
            self._start_ok(arguments)
            self._expected = methods.CONNECTION_TUNE_OK
        elif arguments.method == methods.CONNECTION_TUNE_OK:
            self._tune_ok(arguments)
            self._expected = methods.CONNECTION_OPEN
        else:
            self._open(arguments)
            return True
        return False

    def _start_ok(self, arguments: Arguments) -> None:
        terms, settings = self._terms, self._broker.settings
        self._note_client(arguments.table())
        terms.mechanism = arguments.name()
        response = arguments.long_string()
        arguments.short_string()
        arguments.end()
        try:
            terms.user = log_in(self._broker, self._endpoints, terms.mechanism, response)
        except LoginRefusedError as error:
            self.refusal = f"{terms.mechanism} login refused: {error}"
            raise LoginRefusedError(
                f"Login was refused using authentication mechanism {terms.mechanism}. "
                "For details see the broker logfile."
            ) from None
        limits = short(settings.channel_max) + long(settings.frame_max) + short(settings.heartbeat)
        self._outbox.method(0, methods.CONNECTION_TUNE, limits)

    def _note_client(self, content: bytes) -> None:
        terms, properties = self._terms, decode_table(content)
        terms.client_properties = content
        terms.product = str(properties.get("product", ""))
        terms.connection_name = str(properties.get("connection_name") or "")
        capabilities = properties.get("capabilities")
        if isinstance(capabilities, dict):
            terms.hears_login_refusal = capabilities.get("authentication_failure_close") is True
            terms.hears_cancel = capabilities.get("consumer_cancel_notify") is True
            terms.hears_blocked = capabilities.get("connection.blocked") is True

    def _tune_ok(self, arguments: Arguments) -> None:
        terms, settings = self._terms, self._broker.settings
        terms.channel_max = arguments.short()
        terms.frame_max = arguments.long()
        terms.heartbeat = arguments.short()
        arguments.end()
        _check_limit("frame_max", terms.frame_max, FRAME_MIN_BYTES, settings.frame_max)
        _check_limit("channel_max", terms.channel_max, 1, settings.channel_max)

    def _open(self, arguments: Arguments) -> None:
        terms = self._terms
        vhost = arguments.name()
        arguments.short_string()
        arguments.flag()
        arguments.end()
        if vhost not in self._broker.catalog.vhosts:
            raise NotAllowedError(f"vhost {vhost} not found")
        if not self._broker.access.may_enter(terms.user, vhost):
            raise NotAllowedError(f"access to vhost '{vhost}' refused for user '{terms.user}'")
        self._broker.quotas.add_connection(vhost, terms.user)
        terms.vhost = vhost
        self._outbox.method(0, methods.CONNECTION_OPEN_OK, short_string(b""))


def _check_limit(name: str, asked: int, least: int, most: int) -> None:
    """For `asked` and `most`, 0 means no limit."""
    if 0 < asked < least:
        problem = f"{asked} is lower than the minimum allowed value ({least})"
    elif most != 0 and (asked == 0 or asked > most):
        problem = f"{asked or '0 (no limit)'} is higher than the maximum allowed value ({most})"
    else:
        return
    raise NotAllowedError(f"negotiated {name} = {problem}")
