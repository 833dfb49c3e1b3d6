"""Wills: published when a connection ends without DISCONNECT, at once or after their delay."""

# Interpreted: a connection has one at most.

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from msgspec import msgpack

from warrenmq.core.broker.session import VhostSession
from warrenmq.core.errors import BrokerError, UnavailableError
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.message.message import Message, split_address
from warrenmq.core.routing.taps import PUBLISH
from warrenmq.protocols.mqtt.cluster.records import ClientClaim
from warrenmq.protocols.mqtt.codec import properties as named
from warrenmq.protocols.mqtt.codec.packets import WillFields
from warrenmq.protocols.mqtt.codec.wire import PacketCursor, varint
from warrenmq.protocols.mqtt.stored.keyed import StepConfirms
from warrenmq.protocols.mqtt.stored.sessions import WILL_PREFIX, StoredWill
from warrenmq.protocols.mqtt.tasks import Answered, SteppedTask, Steps, authorized

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.service import MqttService

logger: Final = logging.getLogger("warrenmq.connections")


class Wills:
    def __init__(self, service: "MqttService") -> None:
        self._service = service
        self._runtime = service.runtime
        # The delayed wills that this node is about to store, each with the claim that has come
        # for its client meanwhile.
        self._unstored: dict[tuple[str, str], ClientClaim | None] = {}

    def accept(self, fields: WillFields) -> StoredWill:
        """Refuses one that could not be published."""
        properties = fields.properties.forwarded
        if (seconds := fields.properties.numbers.get(named.MESSAGE_EXPIRY)) is not None:
            properties += named.number_property(named.MESSAGE_EXPIRY, seconds)
        will = StoredWill(*fields[:4], varint(len(properties)) + properties)
        self._message_of(will)
        return will

    def leave(
        self, session: VhostSession, client_id: str, stamp: int, will: StoredWill, delay: int
    ) -> None:
        def ended(error: BrokerError | None) -> None:
            if delay:
                self._unstored.pop((session.vhost, client_id), None)
            if error is not None:
                logger.warning("the will of MQTT client %r is lost: %r", client_id, str(error))

        if delay:
            self._unstored[session.vhost, client_id] = None
        steps = self._leave(session, client_id, stamp, will, delay)
        SteppedTask(self._runtime, steps, ended).start()

    def client_returned(self, claim: ClientClaim) -> None:
        """To any node. That one may not see a will that is on its way to the store."""
        if (claim.vhost, claim.client_id) in self._unstored:
            self._unstored[claim.vhost, claim.client_id] = claim

    def withdraw(self, claim: ClientClaim) -> Steps[None]:
        """After a refresh. A session that is not resumed has ended, so its will is due now."""
        store = self._service.stores.sessions(claim.vhost)
        key = WILL_PREFIX + claim.client_id.encode()
        if key in store.index and store.index[key].stamp < claim.stamp:
            stamp = store.index[key].stamp
            body = b"" if claim.resumes else (yield from store.fetch(key))
            store.write(key, body, NO_CONFIRMS, 0, due_ms=1, stamp=stamp)

    def publish(self, vhost: str, will: StoredWill) -> Steps[None]:
        """Its user's permissions were checked when the connection ended."""
        service, broker = self._service, self._service.broker
        message, store = self._message_of(will), service.stores.retained(vhost)
        if will.retain:
            yield from authorized(store.require)
        key = split_address(message.address)[1]
        queues = broker.router.route(vhost, service.settings.exchange, [key], message.properties)
        if not queues and not broker.changes.is_current():
            raise UnavailableError("the node is cut off from the cluster")
        if broker.router.taps.is_any_on:
            broker.router.show_to_taps(PUBLISH, vhost, message, queues)
        broker.statistics.count_publish(vhost, queues)

        def hand_over(confirms: StepConfirms) -> Iterator[None]:
            for queue in queues:
                broker.queues.handle(queue).publish(message, confirms, 1)
                yield

        def send(done: Answered) -> None:
            confirms = StepConfirms(len(queues) + will.retain, done)
            if will.retain:
                store.retain(will.topic, message, confirms, 1, None)
            self._runtime.in_slices(hand_over(confirms))

        # A queue that refuses it is no reason to give it to the others again.
        if queues or will.retain:
            yield send

    def _message_of(self, will: StoredWill) -> Message:
        service = self._service
        cursor = PacketCursor(will.properties, 0, len(will.properties))
        properties = named.read_properties(cursor, named.IN_PUBLISH)
        topic, wall_ms = service.topics.published(will.topic), self._runtime.clock.wall_ms()
        return service.converter.to_message(
            topic, will.qos, will.retain, properties, will.payload, b"", wall_ms
        )

    def _leave(
        self, session: VhostSession, client_id: str, stamp: int, will: StoredWill, delay: int
    ) -> Steps[None]:
        service, vhost = self._service, session.vhost
        exchange, key = service.settings.exchange, service.topics.key_of(will.topic)
        due_ms = self._runtime.clock.wall_ms() + 1000 * delay
        yield from authorized(lambda: session.check("write", "exchange", exchange))
        yield from authorized(lambda: session.check_topic("write", exchange, key))
        if not delay:
            yield from self.publish(vhost, will)
            return
        store, name = service.stores.sessions(vhost), WILL_PREFIX + client_id.encode()
        yield from authorized(store.require)
        body = msgpack.encode(will)
        if not (
            yield lambda done: store.write(
                name, body, StepConfirms(1, done), 1, due_ms=due_ms, stamp=stamp
            )
        ):
            raise UnavailableError("it could not be stored")
        claim = self._unstored.get((vhost, client_id))
        if claim is not None and claim.stamp > stamp:
            store.write(name, b"" if claim.resumes else body, NO_CONFIRMS, 0, due_ms=1, stamp=stamp)
