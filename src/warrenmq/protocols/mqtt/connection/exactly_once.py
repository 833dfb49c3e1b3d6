"""QoS 2. A persistent session keeps the promise even if its client comes back through another node.

From the client: a packet's id is stored with a number before any queue gets the message, and the
queues pass over a number that they have had. The id is forgotten, and that stored, before PUBCOMP.

To the client: a packet's id is stored with the message's id before PUBLISH, so that a redelivery
has the same. The message has left its queue for good before PUBREL, so it never comes again. An id
whose message has gone therefore needs only PUBREL, and nothing more has to be stored for that.
"""

# Interpreted: each step of it waits for a disk, or for the client.

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Final

from msgspec import msgpack

from warrenmq.core.broker.work import QUEUE_COST
from warrenmq.core.errors import BrokerError, UnavailableError
from warrenmq.core.forwarding.browsing.records import GONE, LOCATE
from warrenmq.core.forwarding.proxy.consuming import ACK, REQUEUE, Receipt
from warrenmq.core.forwarding.proxy.handle import QueueHandle, Serial
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.message.message import Message
from warrenmq.core.queues.rules import RELEASE
from warrenmq.protocols.mqtt.codec import reasons
from warrenmq.protocols.mqtt.codec.wire import MQTT_5, PUBCOMP, PUBREC, PUBREL, ack_packet
from warrenmq.protocols.mqtt.connection.deliveries import QOS_1_IDS, MqttDeliveries
from warrenmq.protocols.mqtt.connection.feeds import MqttFeed
from warrenmq.protocols.mqtt.connection.outgoing import OutgoingPublish
from warrenmq.protocols.mqtt.connection.publishing import MqttPublishing
from warrenmq.protocols.mqtt.settings import NEVER
from warrenmq.protocols.mqtt.stored.keyed import StepConfirms
from warrenmq.protocols.mqtt.stored.sessions import FLIGHTS_PREFIX, StoredFlights
from warrenmq.protocols.mqtt.tasks import SteppedTask, Steps, authorized

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.stored.stores import MqttStores

# What CONNACK tells a client of MQTT 5. It bounds the state that each write has.
RECEIVE_MAXIMUM: Final = 16_384
# A reason for the throttle, beyond those of the core. What has been read is still taken.
STORING: Final = 1 << 16
# Of messages that wait for their ids to be stored. Above it, the client is not read.
_WAITING_MAX_WEIGHT: Final = 1024 * 1024
# Likewise, of the answers that wait for a write.
_WAITING_ANSWERS_MAX: Final = 4_096
# The state is written only when it changes, so it is kept this much beyond the session's expiry.
_KEPT_BEYOND_MS: Final = 3_600_000
# A client that comes back repeats what was unfinished. What it has not repeated after this many
# new messages is given up, or the queues would have to remember every number since.
_REPEAT_WITHIN: Final = 4_096


class ExactlyOnce:
    """One connection's. It is made when first needed."""

    def __init__(
        self, stores: "MqttStores", deliveries: MqttDeliveries, stored: StoredFlights | None = None
    ) -> None:
        client = self._client = deliveries.client
        self._deliveries = deliveries
        self._stores = stores
        self._store = stores.sessions(client.session.vhost)
        self._key = FLIGHTS_PREFIX + client.id.encode()
        self._state = stored or StoredFlights(client.runtime.random.randbytes(12).hex())
        self._has_record = stored is not None
        self._is_closed = False
        # What waits for the next write, and whether one is under way.
        self._after_write: list[Callable[[], None]] = []
        self._is_writing = False
        self._waiting_weight = 0
        # No number below this was unconfirmed in the last write.
        self._oldest = 0
        # The packet ids that an earlier connection received, and this one has not yet.
        self._unrepeated = {each for each, number in self._state.received.items() if number}
        self._repeat_by = self._state.last_number + _REPEAT_WITHIN
        # The packet id of each message in the queue that has one.
        self._ids = {message: each for each, message in self._state.sent.items() if message}
        self._last_id = QOS_1_IDS
        # By packet id: awaiting PUBREC; then leaving their queue; then awaiting PUBCOMP.
        self._outgoing: dict[int, OutgoingPublish] = {}
        self._leaving: dict[int, int] = {}
        self._released: set[int] = set()
        self._must_verify = self._is_verifying = False
        deliveries.has_exactly_once = bool(self._ids)

    def resume(self) -> Steps[list[int]]:
        """The packet ids that need PUBREL. The other messages come again from the queue."""
        yield from self._find_gone(dict(self._state.sent))
        return sorted(self._released)

    def close(self) -> None:
        self._is_closed = True
        for outgoing in self._outgoing.values():
            outgoing.settle(REQUEUE if outgoing.is_sent else RELEASE)
        if self._has_record and not self._client.expiry:
            self._store.write(self._key, b"", NO_CONFIRMS, 0, stamp=self._client.stamp)

    def note_queue(self) -> None:
        """After a subscription, so that the record ends with the session's queues."""
        if self._has_record and not self._state.has_queue and self._has_queue():
            self._after_commit(lambda: None)

    def _has_queue(self) -> bool:
        return any(feed.shared is None for feed in self._deliveries.feeds)

    # From the client.

    def receive(
        self,
        publishing: MqttPublishing,
        packet_id: int,
        message: Message,
        handles: list[QueueHandle],
        code: int,
        retained_as: bytes,
    ) -> None:
        state, acks, throttle = self._state, publishing.acks, self._client.throttle
        is_repeat = packet_id in state.received
        if is_repeat and packet_id not in self._unrepeated:
            acks.issue(PUBREC, packet_id, reasons.SUCCESS, 0)
            return
        if code >= reasons.UNSPECIFIED:
            raise UnavailableError("the node is cut off from the cluster")
        is_full = len(state.received) >= RECEIVE_MAXIMUM and self._client.version == MQTT_5
        if is_full and not is_repeat:
            problem = f"over {RECEIVE_MAXIMUM} publishes at QoS 2 are unfinished"
            raise reasons.MqttError(reasons.RECEIVE_MAXIMUM_EXCEEDED, problem)
        tag = acks.issue(PUBREC, packet_id, code, 1)
        self._unrepeated.discard(packet_id)
        if not is_repeat:
            state.last_number += 1
            state.received[packet_id] = state.last_number
            self._give_up_on_repeats()
        number = state.received[packet_id]

        def confirmed(is_accepted: bool) -> None:
            if is_accepted and state.received.get(packet_id) == number:
                state.received[packet_id] = 0
            if is_accepted or self._client.version != MQTT_5:
                acks.confirm(tag, is_accepted)
            else:
                # The client may use the id again as soon as it hears of the refusal.
                state.received.pop(packet_id, None)
                self._after_commit(lambda: acks.confirm(tag, False))

        def forward() -> Iterator[int]:
            confirms = StepConfirms(len(handles) + bool(retained_as) + 1, confirmed)
            serial = Serial(state.producer, number, self._oldest, is_repeat)
            if retained_as:
                store = self._stores.retained(self._client.session.vhost)
                store.retain(retained_as, message, confirms, 1, publishing.intake)
            for handle in handles:
                publishing.used.note(handle).publish += 1
                if self._client.expiry or is_repeat:
                    handle.publish_once(message, confirms, 1, serial)
                else:
                    handle.publish(message, confirms, 1)
                if handle.congested:
                    publishing.intake.wait_for(handle)
                yield 4 if len(handles) == 1 else QUEUE_COST
            confirms.confirm(1, True)
            self._waiting_weight -= message.weight
            if self._waiting_weight == 0:
                throttle.release(STORING)

        self._waiting_weight += message.weight
        if self._waiting_weight > _WAITING_MAX_WEIGHT:
            throttle.hold(STORING)
        self._after_commit(lambda: publishing.work.run(forward()))

    def take_release(self, packet_id: int) -> None:
        self._unrepeated.discard(packet_id)
        is_known = self._state.received.pop(packet_id, None) is not None
        code = reasons.SUCCESS if is_known else reasons.PACKET_ID_NOT_FOUND
        if is_known or self._is_writing:
            self._after_commit(lambda: self.answer(PUBCOMP, packet_id, code))
            if len(self._after_write) > _WAITING_ANSWERS_MAX:
                self._client.throttle.hold(STORING)
        else:
            self.answer(PUBCOMP, packet_id, code)

    def _give_up_on_repeats(self) -> None:
        while self._unrepeated and self._state.last_number > self._repeat_by:
            del self._state.received[self._unrepeated.pop()]

    # To the client.

    def has_id_for(self, message_id: int) -> bool:
        return message_id in self._ids

    def take_again(self, feed: MqttFeed, receipt: Receipt) -> bool:
        """Whether this connection has the message already, as it may after a broken link."""
        packet_id = self._ids.get(receipt.message_id(), 0)
        if packet_id in self._outgoing:
            outgoing = self._outgoing[packet_id]
            outgoing.settle(RELEASE)
            outgoing.receipt = receipt
        elif packet_id in self._leaving:
            feed.settle(receipt, ACK)
            self._verify_soon()
        else:
            return False
        return True

    def send(self, outgoing: OutgoingPublish) -> None:
        state = self._state
        message_id = 0 if outgoing.receipt is None else outgoing.receipt.message_id()
        packet_id = self._ids.get(message_id, 0)
        outgoing.is_repeat = packet_id != 0
        outgoing.packet_id = packet_id or self._free_id()
        self._outgoing[outgoing.packet_id] = outgoing
        if packet_id:
            return
        state.sent[outgoing.packet_id] = message_id
        if outgoing.feed is not None:
            state.queue_id = outgoing.feed.handle.queue.id
            self._ids[message_id] = outgoing.packet_id
            self._deliveries.has_exactly_once = True

        def clear() -> None:
            outgoing.is_cleared = True
            self._deliveries.send_waiting()

        if self._client.expiry:
            outgoing.is_cleared = False
            self._after_commit(clear)

    def take_receipt(self, packet_id: int, is_accepted: bool) -> None:
        outgoing = self._outgoing.get(packet_id)
        if outgoing is None or not outgoing.is_sent:
            if packet_id in self._released:
                self.answer(PUBREL, packet_id, reasons.SUCCESS)
            elif packet_id not in self._state.sent:
                self.answer(PUBREL, packet_id, reasons.PACKET_ID_NOT_FOUND)
            return
        del self._outgoing[packet_id]
        is_sure = outgoing.receipt is None or (
            not self._client.expiry and outgoing.receipt.is_open()
        )
        self._deliveries.settle(outgoing, is_accepted)
        if not is_accepted:
            self._forget(packet_id)
        elif is_sure:
            self._released.add(packet_id)
            self.answer(PUBREL, packet_id, reasons.SUCCESS)
        else:
            self._leaving[packet_id] = self._state.sent[packet_id]
            self._verify_soon()

    def take_completion(self, packet_id: int) -> None:
        if packet_id in self._released:
            self._released.remove(packet_id)
            self._forget(packet_id)

    def answer(self, first: int, packet_id: int, code: int) -> None:
        code = code if self._client.version == MQTT_5 else reasons.SUCCESS
        self._client.output.answer(ack_packet(first, packet_id, code))

    def _forget(self, packet_id: int) -> None:
        self._ids.pop(self._state.sent.pop(packet_id), None)
        self._deliveries.has_exactly_once = bool(self._ids)
        self._deliveries.landed()
        # Left in the store, the id would cost only a needless PUBREL. So the last one writes.
        if not self._state.sent:
            self._after_commit(lambda: None)

    def _free_id(self) -> int:
        if len(self._state.sent) > QOS_1_IDS:
            raise reasons.MqttError(reasons.QUOTA_EXCEEDED, "no packet id is free for QoS 2")
        while True:
            self._last_id = self._last_id + 1 if self._last_id < 0xFFFF else QOS_1_IDS + 1
            if self._last_id not in self._state.sent:
                return self._last_id

    def _verify_soon(self) -> None:
        self._must_verify = True
        if not self._is_verifying:
            self._is_verifying = True
            self._start(self._verify())

    def _verify(self) -> Steps[None]:
        while self._must_verify and not self._is_closed:
            # The rest of the batch comes first.
            yield lambda done: done(None)
            self._must_verify = False
            for packet_id in (yield from self._find_gone(dict(self._leaving))):
                del self._leaving[packet_id]
                self.answer(PUBREL, packet_id, reasons.SUCCESS)
        self._is_verifying = False

    def _find_gone(self, message_ids: dict[int, int]) -> Steps[list[int]]:
        """Releases those packet ids whose messages have left the queue for good."""
        broker = self._client.broker
        queue = broker.catalog.queues_by_id.get(self._state.queue_id)
        ids, kept = sorted(set(message_ids.values()) - {0}), set()
        if queue is not None and ids:
            handle = broker.queues.handle_of_part(queue)
            yield handle.sync
            located = yield lambda done: handle.pick(ids, LOCATE, done)
            kept = {each.id for each in located if each.state != GONE}
        gone = [each for each, message_id in message_ids.items() if message_id not in kept]
        self._released.update(gone)
        return gone

    # The store.

    def _after_commit(self, action: Callable[[], None]) -> None:
        """Once the state is stored as it is now. Actions keep their order."""
        if not (self._client.expiry or self._is_writing):
            action()
            return
        self._after_write.append(action)
        if not self._is_writing:
            self._is_writing = True
            self._start(self._write())

    def _write(self) -> Steps[None]:
        while self._after_write:
            yield lambda done: done(None)
            yield from authorized(self._store.require)
            if self._is_closed:
                return
            actions, self._after_write = self._after_write, []
            numbers = [number for number in self._state.received.values() if number]
            oldest = min(numbers, default=self._state.last_number + 1)
            if not (yield self._publish_state):
                raise UnavailableError("the state of QoS 2 could not be stored")
            self._oldest = oldest
            for action in actions:
                if not self._is_closed:
                    action()
            if self._waiting_weight == 0:
                self._client.throttle.release(STORING)
        self._is_writing = False

    def _publish_state(self, done: Callable[[bool], None]) -> None:
        state, client = self._state, self._client
        state.has_queue = state.has_queue or self._has_queue()
        body = msgpack.encode(state) if state.received or state.sent else b""
        self._has_record = bool(body)
        kept_until_ms = client.runtime.clock.wall_ms() + 1000 * client.expiry + _KEPT_BEYOND_MS
        due_ms = 0 if client.expiry == NEVER else kept_until_ms
        self._store.write(
            self._key, body, StepConfirms(1, done), 1, due_ms=due_ms, stamp=client.stamp
        )

    def _start(self, steps: Steps[None]) -> None:
        def ended(error: BrokerError | None) -> None:
            if error is not None:
                self._client.fail(error)

        SteppedTask(self._client.runtime, steps, ended).start()
