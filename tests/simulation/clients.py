"""Publishers and consumers that use the queue interface as channels do, and tell the checker."""

from dataclasses import dataclass

from pika.spec import BasicProperties

from warrenmq.core.forwarding.proxy import consuming, publishing
from warrenmq.core.forwarding.proxy.consuming import ACK, REQUEUE
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.properties import DELIVERY_MODE, with_headers, with_property
from warrenmq.core.message.tables import to_field
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.protocols.amqp091.codec.arguments import short_string

NO_PROPERTIES = b"\0\0"
# The exchange that delayed messages go through.
DELAYING = "delaying"
FANOUT = "fanout"


def delivery_count_in(properties):
    return (properties.headers or {}).get("x-delivery-count", 0)


@dataclass(eq=False)
class Sent:
    """One queue's copy of a published message."""

    label: bytes
    body: bytes
    queue: str
    publisher: "Publisher"
    number: int
    persistent: bool
    key: str | None = None
    # 0 unless it is delayed.
    due_ms: int = 0
    handle: object = None
    # The id of the queue or partition that it was handed to.
    home: int = 0
    # None until it is answered.
    accepted: bool | None = None


class Publisher(publishing.Publisher):
    # It has no socket whose output could wait.
    is_behind = False

    def __init__(self, world, node, serial):
        self.world = world
        self.node = node
        self.serial = serial
        self.sent = []

    @property
    def awaits_answers(self):
        return self.node.alive

    def publish(self, queue, persistent=True, priority=0, padding=0, ttl_ms=NO_TTL, **headers):
        """`headers` may be a partition `key` and a `delay_ms`."""
        key, delay_ms = headers.get("key"), headers.get("delay_ms", 0)
        number = len(self.sent) + 1
        label = b"<%d/%d>" % (self.serial, number)
        sent = Sent(label, label + b"." * padding, queue, self, number, persistent, key)
        exchange, properties = "", NO_PROPERTIES
        if key is not None:
            properties = with_headers(properties, {b"x-partition-key": to_field(key)})
        if delay_ms:
            exchange, sent.due_ms = DELAYING, self.world.time.now + delay_ms
            properties = with_headers(properties, {b"x-delay": to_field(delay_ms)})
            properties = with_property(properties, DELIVERY_MODE, b"\2" if persistent else b"\1")
        (target,) = self.node.router.route("/", exchange, [queue.encode()], properties)
        address = short_string(exchange.encode()) + short_string(queue.encode())
        message = Message(address, properties, sent.body, persistent, priority, ttl_ms)
        return self._hand_over(sent, message, target)

    def fan_out(self, persistent=True, padding=0):
        """One message for all the queues of `World.fan_out_to`. Returns each one's `Sent`."""
        label = b"<%d/%d>" % (self.serial, len(self.sent) + 1)
        address, body = short_string(FANOUT.encode()) + short_string(b""), label + b"." * padding
        message = Message(address, NO_PROPERTIES, body, persistent, 0, NO_TTL)
        copies = []
        for target in self.node.router.route("/", FANOUT, [b""], NO_PROPERTIES):
            sent = Sent(label, body, target.name, self, len(self.sent) + 1, persistent)
            copies.append(self._hand_over(sent, message, target))
        return copies

    def publish_confirmed(self, queue, count=1, **options):
        """The bodies, once all are confirmed."""
        batch = [self.publish(queue, **options) for _ in range(count)]
        self.world.run_until(lambda: batch[-1].accepted is not None, "confirms")
        assert all(sent.accepted for sent in batch)
        return [sent.body for sent in batch]

    def confirm(self, tag, accepted):
        sent = self.sent[tag - 1]
        assert sent.accepted is None, f"{sent.label} was answered twice"
        sent.accepted = accepted
        self.world.checker.answered(sent, sent.handle.is_unavailable())

    def _hand_over(self, sent, message, target):
        self.sent.append(sent)
        self.world.checker.published(sent)
        sent.handle = self.node.queues.handle(target)
        sent.handle.publish(message, self, sent.number)
        sent.home = (sent.handle._last.queue if target.partitions else target).id
        return sent


class Consumer(consuming.Subscriber):
    def __init__(self, world, node, queue, prefetch, exclusive=False):
        self.world = world
        self.node = node
        self.queue = queue
        self.prefetch = prefetch
        self.on_demand = False
        self.active = True
        self.acks_at_once = False
        self.bodies = []
        self.flags = []
        self.unsettled = []
        self._started = False
        self._wanted = False
        self.use = world.checker.uses.asked_to_consume(node, queue)
        options = ConsumerOptions("t", exclusive=exclusive)
        self._subscription = node.handle(queue).subscribe(self, options, self._start)

    def settle(self, count, outcome=ACK):
        for body, receipt in self.unsettled[:count]:
            self.world.checker.settled(self.queue, body, outcome)
            receipt.settle(outcome)
        del self.unsettled[:count]
        self._grant()

    def ack_from_now_on(self):
        self.acks_at_once = True
        self.settle(len(self.unsettled))

    def limit(self, prefetch, on_demand):
        if self._started and self.active:
            self.prefetch = prefetch
            if on_demand or self.on_demand:
                self.on_demand, self._wanted = on_demand, False
                self._subscription.set_on_demand(on_demand)
            self._grant()

    def close(self):
        """As a channel does: requeue what is unsettled, and cancel."""
        if self._started and self.active:
            self.active = False
            self.world.checker.uses.ended(self.use)
            self._subscription.cancel(lambda: None)
            self.settle(len(self.unsettled), REQUEUE)

    def deliver(self, message, receipt, redelivered):
        assert self.active, "a delivery after the cancel"
        assert len(self.unsettled) < self.prefetch, "a delivery beyond the prefetch"
        times = 0
        if b"x-delivery-count" in message.properties:
            times = delivery_count_in(BasicProperties().decode(message.properties))
        self.world.checker.delivered(self.queue, message.body, redelivered, self, times)
        self.bodies.append(message.body)
        self.flags.append(redelivered)
        self.unsettled.append((message.body, receipt))
        if self.acks_at_once:
            self.settle(1)

    def cancelled(self):
        self.active = False
        self.world.checker.cancelled(self)

    def credit_wanted(self):
        self._wanted = True
        self._grant()

    def credit_returned(self):
        assert self._subscription.credit == 0

    def _start(self, error):
        self._started = True
        self.active = error is None
        if self.active:
            self.world.checker.uses.started(self.use)
        self._grant()

    def _grant(self):
        room = max(0, self.prefetch - len(self.unsettled))
        if not (self._started and self.active):
            return
        if not self.on_demand:
            self._subscription.set_credit(room)
        elif self._wanted and room:
            self._wanted = False
            self._subscription.lend(room)
