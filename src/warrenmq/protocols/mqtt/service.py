"""MQTT on one node: what all its connections share."""

# Interpreted: it is not on a message's path.

import logging
from collections.abc import Callable, Iterator
from typing import Final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.connection import BrokerConnection
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.notices import room_for_headers
from warrenmq.core.broker.sockets import Endpoints, Socket
from warrenmq.core.broker.statistics import LoginCounts
from warrenmq.core.errors import BrokerError
from warrenmq.protocols.mqtt.cluster.clients import ClientIds, IdHolder
from warrenmq.protocols.mqtt.cluster.live import LiveSubscribers
from warrenmq.protocols.mqtt.cluster.mesh import MqttMesh
from warrenmq.protocols.mqtt.cluster.records import ClientClaim, MqttNews
from warrenmq.protocols.mqtt.codec.properties import PROPERTIES_MAX_BYTES
from warrenmq.protocols.mqtt.connection.client import MqttClient
from warrenmq.protocols.mqtt.connection.connection import MqttConnection
from warrenmq.protocols.mqtt.connection.deliveries import MqttDeliveries
from warrenmq.protocols.mqtt.connection.login import MqttLogins
from warrenmq.protocols.mqtt.messages import MqttConverter
from warrenmq.protocols.mqtt.settings import MqttSettings
from warrenmq.protocols.mqtt.stored.ended import EndedSessions
from warrenmq.protocols.mqtt.stored.stores import MqttStores
from warrenmq.protocols.mqtt.tasks import SteppedTask, Steps
from warrenmq.protocols.mqtt.topics import TopicNames
from warrenmq.protocols.mqtt.wills import Wills

logger: Final = logging.getLogger("warrenmq.connections")

# A connection with more subscriptions leaves them in slices.
_LEFT_AT_ONCE_MAX: Final = 64
# How long a client waits for what its last connection is still changing in the catalog.
_LEAVING_PATIENCE_MS: Final = 2_000
# Refused subscriptions are logged this often at most, as one packet may have thousands.
_LOG_REFUSALS_MS: Final = 100


class MqttService:
    def __init__(self, broker: Broker, settings: MqttSettings) -> None:
        self.broker = broker
        self.settings = settings
        # A fault in the work that belongs to no connection costs that one piece of it.
        self.runtime = broker.runtime.scope("MQTT", lambda _: None)
        self.topics = TopicNames(settings.exchange, settings.sparkplug)
        headers_max = room_for_headers(broker.settings.frame_max, PROPERTIES_MAX_BYTES)
        self.converter = MqttConverter(self.topics, headers_max)
        self.logins = MqttLogins(broker, settings)
        self.login_counts = broker.statistics.logins.setdefault("mqtt", LoginCounts())
        self.ids = ClientIds(self.runtime, broker.peers.name)
        self.wills = Wills(self)
        self.stores = MqttStores(broker, self.runtime, self.wills.publish)
        self.ended = EndedSessions(self)
        self._live: dict[str, LiveSubscribers] = {}
        # The filters of each other node, by vhost and key.
        self._wanted: dict[str, set[tuple[str, bytes]]] = {}
        # The clients whose last connection here is still clearing up, and who waits for that.
        self._leaving: dict[tuple[str, str], list[Callable[[], None]]] = {}
        self._logs_refusals_from_ms = 0
        # The connections whose CONNECT waits for a slice of a turn.
        self.unadmitted = 0
        self.mesh = MqttMesh(broker, self.runtime, self)

    def connect(
        self,
        _broker: Broker,
        socket: Socket,
        endpoints: Endpoints,
        kernel_bytes: Callable[[], int],
        on_change: Callable[[BrokerConnection], None],
    ) -> BrokerConnection:
        return MqttConnection(self, socket, endpoints, kernel_bytes, on_change)

    def stop(self) -> None:
        self.stores.stop()

    def live(self, vhost: str) -> LiveSubscribers:
        if vhost not in self._live:
            self._live[vhost] = LiveSubscribers(
                self.broker, self.runtime, self.mesh, self.converter, vhost, self.settings.exchange
            )
        return self._live[vhost]

    def claim(self, vhost: str, client_id: str, resumes: bool, holder: IdHolder) -> ClientClaim:
        claim = self.ids.claim(vhost, client_id, resumes, holder)
        self.wills.client_returned(claim)
        self.mesh.announce_client(claim)
        return claim

    def run(self, steps: Steps[None]) -> None:
        """For tidying, which can be done without."""
        SteppedTask(self.runtime, steps, lambda _: None).start()

    def report_refusal(self, client: MqttClient, text: bytes, error: BrokerError) -> None:
        now_ms = self.runtime.now_ms()
        if now_ms >= self._logs_refusals_from_ms:
            self._logs_refusals_from_ms = now_ms + _LOG_REFUSALS_MS
            subject = text[:255].decode(errors="replace")
            logger.warning(
                "MQTT client %r is refused filter %r: %r", client.id, subject, str(error)
            )

    # A connection's end.

    def unsubscribe_all(self, deliveries: MqttDeliveries) -> None:
        live = self.live(deliveries.client.session.vhost)

        def steps() -> Iterator[None]:
            for key in list(deliveries.subscriptions):
                live.unsubscribe_here(deliveries, key)
                yield

        if len(deliveries.subscriptions) > _LEFT_AT_ONCE_MAX:
            self.runtime.in_slices(steps())
        else:
            list(steps())

    def run_for(self, client: MqttClient, steps: Steps[None]) -> None:
        """What a connection's end changes. The client's next connection waits for it."""
        key = (client.session.vhost, client.id)
        waiters = self._leaving[key] = []

        def ended(_: BrokerError | None) -> None:
            if self._leaving.get(key) is waiters:
                del self._leaving[key]
            for action in waiters:
                action()

        SteppedTask(self.runtime, steps, ended).start()

    def is_leaving(self, vhost: str, client_id: str) -> bool:
        return (vhost, client_id) in self._leaving

    def when_left(self, vhost: str, client_id: str, action: Callable[[], None]) -> None:
        countdown = Countdown(lambda _: action())
        self._await_leaving(vhost, client_id, countdown)
        countdown.start_with_patience(self.runtime, _LEAVING_PATIENCE_MS)

    def _await_leaving(self, vhost: str, client_id: str, countdown: Countdown) -> None:
        if (vhost, client_id) in self._leaving:
            countdown.expect()
            self._leaving[vhost, client_id].append(countdown.answer)

    # Other nodes.

    def take_news(self, node: str, news: MqttNews, done: Callable[[], None]) -> None:
        wanted = self._wanted.setdefault(node, set())
        for vhost, key, is_wanted in news.filters:
            (wanted.add if is_wanted else wanted.discard)((vhost, key))
            self.live(vhost).set_wanted(node, key, is_wanted)
        for vhost, messages in news.messages.items():
            self.live(vhost).take_forwarded(messages)
        countdown = Countdown(lambda _: done())
        for claim in news.claims:
            later = self.ids.take_claim(node, claim)
            if later is not None:
                self.mesh.tell(node, later)
            self.wills.client_returned(claim)
            self._await_leaving(claim.vhost, claim.client_id, countdown)
        countdown.start_with_patience(self.runtime, _LEAVING_PATIENCE_MS)

    def introduce(self, node: str) -> Iterator[ClientClaim | tuple[str, bytes, bool]]:
        for vhost, live in list(self._live.items()):
            for key in list(live.filters.values):
                if key in live.filters.values and live.filters.values[key].subscribers:
                    yield vhost, key, True
        yield from self.ids.claims()

    def forget(self, node: str) -> None:
        self.runtime.in_slices(self._forget(node, self._wanted.pop(node, set())))

    def _forget(self, node: str, filters: set[tuple[str, bytes]]) -> Iterator[None]:
        for vhost, key in filters:
            # It may be back already.
            if (vhost, key) not in self._wanted.get(node, ()):
                self.live(vhost).set_wanted(node, key, False)
            yield
