"""A client's session: how it is taken up and left, and its subscriptions."""

# Interpreted: it is not on a message's path.

from typing import TYPE_CHECKING, Final

from msgspec import msgpack

from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.records import Binding, Queue
from warrenmq.core.errors import AccessRefusedError, BrokerError, UnavailableError
from warrenmq.core.message.message import NAME_MAX_BYTES
from warrenmq.protocols.mqtt.cluster.records import ClientClaim
from warrenmq.protocols.mqtt.codec import packets, reasons
from warrenmq.protocols.mqtt.codec.packets import FilterRequest
from warrenmq.protocols.mqtt.codec.reasons import MqttError, violation
from warrenmq.protocols.mqtt.codec.wire import PUBREL
from warrenmq.protocols.mqtt.connection.client import MqttClient
from warrenmq.protocols.mqtt.connection.deliveries import MqttDeliveries
from warrenmq.protocols.mqtt.connection.exactly_once import ExactlyOnce
from warrenmq.protocols.mqtt.connection.queues import (
    SessionQueues,
    shared_filter_in,
    subscription_in,
)
from warrenmq.protocols.mqtt.connection.shared import SharedSubscriptions, is_shared_filter
from warrenmq.protocols.mqtt.filters import MqttSubscription
from warrenmq.protocols.mqtt.stored.retained import RetainedReplay
from warrenmq.protocols.mqtt.stored.sessions import FLIGHTS_PREFIX, StoredFlights, StoredWill
from warrenmq.protocols.mqtt.tasks import Answered, Steps, authorized, pause, until
from warrenmq.protocols.mqtt.topics import SHARE_PREFIX, is_valid_filter

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.service import MqttService

# One more is refused with "quota exceeded".
SUBSCRIPTIONS_MAX: Final = 10_000
# Likewise, of all its filters together. Each level may be a branch of an index on every node.
LEVELS_MAX: Final = 65_536
_FILTERS_PER_STEP: Final = 64


class MqttSession:
    __slots__ = (
        "_bindings",
        "_client",
        "_once",
        "_queues",
        "_replay",
        "_service",
        "_shared",
        "deliveries",
        "will",
        "will_delay",
    )

    def __init__(self, service: "MqttService", client: MqttClient) -> None:
        self._service = service
        self._client = client
        self.deliveries = MqttDeliveries(client, self.once)
        self._queues = SessionQueues(self.deliveries, service.settings)
        # By key. A subscription that has none has no queue.
        self._bindings: dict[bytes, Binding] = {}
        self._once: ExactlyOnce | None = None
        self._shared: SharedSubscriptions | None = None
        self._replay: RetainedReplay | None = None
        self.will: StoredWill | None = None
        self.will_delay = 0

    def once(self) -> ExactlyOnce:
        if self._once is None:
            self._once = ExactlyOnce(self._service.stores, self.deliveries)
        return self._once

    # Taking it up.

    def open(self, claim: ClientClaim) -> Steps[tuple[bool, list[int]]]:
        """Returns whether there was a session, and the packet ids that need PUBREL."""
        client, queues = self._client, self._queues
        if claim.resumes and not client.broker.changes.is_current():
            raise UnavailableError("the node is cut off from the cluster")
        is_present = False
        for qos in (0, 1):
            queue = queues.find(queues.name_of(qos))
            if queue is not None and claim.resumes and queue.owner is None:
                is_present = True
                yield from self._resume_queue(queue, qos)
            elif queue is not None:
                yield from self._discard_queue(queue)
        store = self._service.stores.sessions(claim.vhost)
        if not store.exists():
            return is_present, []
        ended = self._service.ended
        if not claim.resumes:
            # A session that ends with its connection works without the store.
            yield from (ended.discard if client.expiry else ended.discard_soon)(claim)
            return is_present, []
        yield from ended.finish(claim.vhost, client.id)
        yield store.refresh
        yield from self._service.wills.withdraw(claim)
        key = FLIGHTS_PREFIX + client.id.encode()
        body = yield from store.fetch(key)
        stored = msgpack.decode(body, type=StoredFlights) if body else None
        if stored is None:
            return is_present, []
        if stored.has_queue and not is_present:
            # The session ended with its queues. The next one must not find these packet ids.
            yield from store.delete(key, claim.stamp)
            return False, []
        self._once = ExactlyOnce(self._service.stores, self.deliveries, stored)
        return True, (yield from self._once.resume())

    def start(self, unreleased: list[int]) -> None:
        """After CONNACK."""
        for packet_id in unreleased:
            self.deliveries.count_in_flight()
            self.once().answer(PUBREL, packet_id, reasons.SUCCESS)
        for feed in self.deliveries.feeds:
            feed.start()

    def _resume_queue(self, queue: Queue, qos: int) -> Steps[None]:
        client, queues = self._client, self._queues
        if queues.expiry_change(queue, client.expiry) is not None:
            yield from self._check_configure(queue)
        yield from queues.consume(queue.name, qos, None)
        if client.expiry and (change := queues.expiry_change(queue, client.expiry)):
            yield from self._submit(change)
        for count, binding in enumerate(queues.bindings_to(queue.name), 1):
            subscription, text = subscription_in(binding, qos), shared_filter_in(binding)
            if is_shared_filter(text):
                yield from self._groups().resume(text, binding, subscription)
            # A binding that was made by hand may have `#` where no filter can.
            elif b"#" not in subscription.key.split(b".")[:-1]:
                self.deliveries.subscribe(subscription)
                self._bindings[subscription.key] = binding
            if count % _FILTERS_PER_STEP == 0:
                yield from pause(client.runtime, 0)

    def _check_configure(self, queue: Queue) -> Steps[None]:
        yield from authorized(lambda: self._client.session.check("configure", "queue", queue.name))

    def _may_configure(self, queue: Queue) -> bool:
        """DISCONNECT can change the expiry too, and cannot wait for a backend's answer."""
        try:
            self._client.session.check("configure", "queue", queue.name)
        except AnswerPending:
            return True
        except AccessRefusedError:
            return False
        return True

    def _discard_queue(self, queue: Queue) -> Steps[None]:
        yield from self._check_configure(queue)
        texts = [shared_filter_in(each) for each in self._queues.bindings_to(queue.name)]
        yield from self._submit(DeleteQueue(queue.id))
        for text in filter(is_shared_filter, texts):
            yield from self._groups().delete_if_deserted(text)

    # Subscriptions.

    def subscribe(self, packet_id: int, requests: list[FilterRequest]) -> Steps[None]:
        client, service = self._client, self._service
        codes: list[int] = []
        refusal: BrokerError | None = None
        for count, wanted in enumerate(requests, 1):
            if wanted.no_local and wanted.filter.startswith(SHARE_PREFIX):
                raise violation("a shared subscription may not have No Local")
            try:
                codes.append(codes[-1] if refusal else (yield from self._subscribe(wanted)))
            except BrokerError as error:
                codes.append(self._refusal_code(wanted.filter, error))
                if (
                    codes[-1] == reasons.NOT_AUTHORIZED
                    and service.settings.disconnect_on_unauthorized
                ):
                    refusal = error
            if count % _FILTERS_PER_STEP == 0:
                yield from pause(client.runtime, 0)
        if self._once is not None:
            self._once.note_queue()
        # From SUBACK on, a message that is published on any node reaches the client.
        if not service.mesh.is_settled():
            yield from until(service.mesh.when_settled)
        client.output.answer(packets.suback(client.version, packet_id, codes))
        if refusal is not None:
            raise refusal
        if self._replay is not None:
            self._replay.start()

    def unsubscribe(self, packet_id: int, filters: list[bytes]) -> Steps[None]:
        client, codes = self._client, []
        for count, text in enumerate(filters, 1):
            try:
                codes.append((yield from self._unsubscribe(text)))
            except BrokerError as error:
                codes.append(self._refusal_code(text, error))
            if count % _FILTERS_PER_STEP == 0:
                yield from pause(client.runtime, 0)
        client.output.answer(packets.unsuback(client.version, packet_id, codes))

    def check_access(self) -> None:
        """Raises if the user may no longer read what the client is sent."""
        session = self._client.session
        try:
            for feed in self.deliveries.feeds:
                session.check("read", "queue", feed.handle.queue.name)
            if len(self.deliveries.subscriptions) > len(self._bindings):
                session.check("read", "queue", self._queues.name_of(0))
        except AnswerPending:
            return

    def _subscribe(self, wanted: FilterRequest) -> Steps[int]:
        client, queues, deliveries = self._client, self._queues, self.deliveries
        text, is_shared = wanted.filter, wanted.filter.startswith(SHARE_PREFIX)
        key = self._service.topics.key_of(text)
        if (
            not (is_shared_filter if is_shared else is_valid_filter)(text)
            or len(key) > NAME_MAX_BYTES
        ):
            raise MqttError(reasons.TOPIC_FILTER_INVALID, "it is not valid, or too long")
        is_new = key not in deliveries.subscriptions
        if is_new and len(deliveries.subscriptions) + len(deliveries.feeds) >= SUBSCRIPTIONS_MAX:
            raise MqttError(
                reasons.QUOTA_EXCEEDED, f"a session may have {SUBSCRIPTIONS_MAX} at most"
            )
        if is_new and not (self._shared is not None and text in self._shared.joined):
            self._check_levels(key)
        subscription = MqttSubscription(
            key, wanted.qos, wanted.no_local, wanted.retain_as_published, wanted.identifier
        )
        if is_shared:
            return (yield from self._groups().subscribe(text, subscription))
        name = queues.name_of(wanted.qos)
        yield from authorized(lambda: queues.check(name, key))
        former, live = self._bindings.get(key), self._service.live(client.session.vhost)
        if wanted.qos or client.expiry or queues.feed_of(name) is not None:
            binding = queues.binding_for(subscription, wanted.retain_handling)
            yield from queues.open_own(wanted.qos)
            yield from self._bind(binding, subscription)
            live.unsubscribe_here(deliveries, key)
        else:
            self._bindings.pop(key, None)
            deliveries.subscribe(subscription)
            live.subscribe_here(deliveries, subscription)
        if former is not None and former != self._bindings.get(key):
            yield from queues.unbind(former)
        if wanted.retain_handling == 0 or (wanted.retain_handling == 1 and is_new):
            self._replay_retained(text, subscription)
        return wanted.qos

    def _check_levels(self, key: bytes) -> None:
        keys = [key, *(feed.shared.key for feed in self.deliveries.feeds if feed.shared)]
        if self.deliveries.levels + sum(each.count(b".") + 1 for each in keys) > LEVELS_MAX:
            problem = f"a session's filters may have {LEVELS_MAX} levels in all"
            raise MqttError(reasons.QUOTA_EXCEEDED, problem)

    def _bind(self, binding: Binding, subscription: MqttSubscription) -> Steps[None]:
        """Messages may come before the answer does, so its options count from the start."""
        deliveries = self.deliveries
        former = deliveries.subscriptions.get(subscription.key)
        deliveries.subscribe(subscription)
        try:
            yield from self._queues.bind(binding)
        except BrokerError:
            deliveries.unsubscribe(subscription.key)
            if former is not None:
                deliveries.subscribe(former)
            raise
        self._bindings[subscription.key] = binding

    def _unsubscribe(self, text: bytes) -> Steps[int]:
        key = self._service.topics.key_of(text)
        if self._shared is not None and text in self._shared.joined:
            yield from self._shared.unsubscribe(text)
            return reasons.SUCCESS
        if key not in self.deliveries.subscriptions:
            return reasons.NO_SUBSCRIPTION_EXISTED
        if key in self._bindings:
            yield from self._queues.unbind(self._bindings[key])
            del self._bindings[key]
        self._service.live(self._client.session.vhost).unsubscribe_here(self.deliveries, key)
        self.deliveries.unsubscribe(key)
        return reasons.SUCCESS

    def _replay_retained(self, text: bytes, subscription: MqttSubscription) -> None:
        store = self._service.stores.retained(self._client.session.vhost)
        if store.exists():
            self._replay = self._replay or RetainedReplay(store, self.deliveries)
            self._replay.add(text, subscription)

    def _refusal_code(self, text: bytes, error: BrokerError) -> int:
        self._service.report_refusal(self._client, text, error)
        if isinstance(error, MqttError | AccessRefusedError):
            return reasons.code_of(error)
        return reasons.QUOTA_EXCEEDED if "queue limit" in str(error) else reasons.UNSPECIFIED

    def _groups(self) -> SharedSubscriptions:
        if self._shared is None:
            self._shared = SharedSubscriptions(self._service, self.deliveries, self._queues)
        return self._shared

    def _submit(self, command: Command) -> Steps[None]:
        client = self._client
        yield lambda done: client.broker.changes.submit(command, done, client.session.actor)

    # Leaving it.

    def close(self, is_open: bool, is_resumed: bool) -> None:
        """`is_open`: CONNACK was sent. `is_resumed`: another connection goes on with it."""
        client, service, deliveries = self._client, self._service, self.deliveries
        if self._replay is not None:
            self._replay.cancel()
        if self._once is not None and is_open:
            self._once.close()
        deliveries.give_back()
        if deliveries.subscriptions:
            service.unsubscribe_all(deliveries)
        if deliveries.feeds or not client.session.exclusive_queues.is_empty():
            service.run_for(client, self._leave_queues(is_open))
        delay = min(self.will_delay, client.expiry)
        # A client that is back within its will's delay has not been missed.
        if self.will is not None and is_open and not (is_resumed and delay):
            service.wills.leave(client.session, client.id, client.stamp, self.will, delay)

    def _leave_queues(self, is_open: bool) -> Steps[None]:
        client, queues = self._client, self._queues
        commands: list[Command] = []
        for feed in self.deliveries.feeds:
            queue = queues.find(feed.handle.queue.name)
            if not is_open or feed.shared or queue is None or queue.owner is not None:
                continue
            change = queues.expiry_change(queue, client.expiry)
            if change is None or not self._may_configure(queue):
                continue
            commands.append(change if client.expiry else DeleteQueue(feed.handle.queue.id))
        joined = list(self._shared.joined) if self._shared and not client.expiry else []

        def leave(done: Answered) -> None:
            countdown = Countdown(done)
            for feed in self.deliveries.feeds:
                if feed.shared is None:
                    feed.close(lambda: None)
                else:
                    countdown.expect()
                    feed.close(countdown.answer)
            for command in commands:
                countdown.expect()
                client.broker.changes.submit(command, countdown.answer, client.session.actor)
            for _ in client.session.exclusive_queues.delete_all(countdown):
                pass
            countdown.start()

        yield leave
        for text in joined:
            yield from self._groups().delete_if_deserted(text)
