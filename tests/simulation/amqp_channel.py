"""An AMQP client's channel. It checks the protocol, and tells the checker about messages."""

from collections import deque
from dataclasses import dataclass
from itertools import count

from pika import frame
from pika.spec import Basic, BasicProperties, Channel, Confirm, Queue, Tx

from tests.simulation.clients import DELAYING, FANOUT, Sent, delivery_count_in
from warrenmq.core.forwarding.proxy.consuming import ACK, REQUEUE
from warrenmq.core.routing.partition_keys import partition_for
from warrenmq.protocols.amqp091.codec.frames import OVERHEAD

FRAME_MAX_BYTES = 131_072
_NOT_FOUND = 404
# What else faults and full queues may close a channel with.
_REFUSALS = ("partial tx completion", "cannot accept changes", "may or may not take effect")


@dataclass(eq=False)
class AmqpConsumer:
    """A `basic.get` is one too, with no tag."""

    channel: "AmqpChannel"
    queue: str
    no_ack: bool
    use: object
    tag: str = ""
    prefetch: int = 0
    unsettled: int = 0

    @property
    def node(self):
        return self.channel.node


class AmqpChannel:
    """Its verbs are for when it `is_idle`: the node then carries each out at once, and the
    checker's view stays exact. Only a publish with confirms may follow an unanswered method.
    """

    def __init__(self, connection, number, transactional, prefetch, shared):
        self.connection = connection
        self._checker = connection.world.checker
        self._number = number
        self.node = connection.node
        self.socket = connection.socket
        self.serial = connection.world.next_serial()
        self.transactional = transactional
        self.is_open = True
        self.acks_at_once = False
        self.consumers = {}
        # How many it has ever had with a leader, each with its window of deliveries.
        self.subscriptions = 0
        self.bodies = []
        # By tag: the copies of each publish, and each delivery's consumer and body.
        self.unconfirmed = {}
        self.unsettled = {}
        self._uncommitted = []
        self._settling = {}
        # For each method that awaits its answer, the classes of that, and what to do with it.
        self._calls = deque()
        self._getter = self._method = self._header = None
        self._has_missed = False
        self._fragments = []
        self._published = self._delivered = 0
        self._consumer_numbers = count(1)
        self._prefetch = 0 if shared else prefetch
        self._shared_prefetch = prefetch if shared else 0
        self._call(Channel.Open())
        self._call(Tx.Select() if transactional else Confirm.Select())
        self._call(Basic.Qos(0, prefetch, shared))

    @property
    def is_idle(self):
        return self.is_open and not self._calls and self.connection.is_ready

    @property
    def is_behind(self):
        return self.socket.is_behind

    @property
    def misses_deliveries(self):
        """Whether the node may have sent it some that it has not seen, so far or for good."""
        return self._has_missed or self.is_behind

    @property
    def awaits_answers(self):
        return self.is_open and self.node.alive

    def declare(self, name, auto_delete=False, arguments=None):
        use = self._checker.uses.asked(self.node, name)
        method = Queue.Declare(queue=name, durable=True, auto_delete=auto_delete)
        method.arguments = arguments
        self._call(method, lambda _: self._checker.uses.served(use))

    def publish(self, queue, persistent=True, priority=0, padding=0, key=None, delay_ms=0):
        """To the fanout if `queue` is None. Partitioned queues need a `key`. Returns the copies."""
        headers = {"x-partition-key": key} if key else {}
        if delay_ms:
            headers["x-delay"] = delay_ms
        properties = BasicProperties(
            headers=headers or None, delivery_mode=1 + persistent, priority=priority
        )
        exchange = FANOUT if queue is None else DELAYING if delay_ms else ""
        self._published += 1
        label = b"<%d/%d>" % (self.serial, self._published)
        body, encoded = label + b"." * padding, b"".join(properties.encode())
        copies = []
        for target in self.node.router.route("/", exchange, [(queue or "").encode()], encoded):
            sent = Sent(label, body, queue or target.name, self, self._published, persistent, key)
            sent.due_ms = delay_ms and self.node.now_ms() + delay_ms
            sent.handle, sent.home = self.node.queues.handle(target), target.id
            if target.partitions:
                sent.home += partition_for(encoded, target.partitions)
            copies.append(sent)
        if self.transactional:
            self._uncommitted += copies
        else:
            self.unconfirmed[self._published] = copies
            for sent in copies:
                self._checker.published(sent)
        step = FRAME_MAX_BYTES - OVERHEAD
        frames = [
            frame.Method(self._number, Basic.Publish(0, exchange, queue or "")),
            frame.Header(self._number, len(body), properties),
            *(frame.Body(self._number, body[at : at + step]) for at in range(0, len(body), step)),
        ]
        self.socket.send(b"".join(each.marshal() for each in frames))
        return copies

    def consume(self, queue, no_ack=False):
        use = self._checker.uses.asked_to_consume(self.node, queue)
        tag = f"consumer-{next(self._consumer_numbers)}"
        consumer = AmqpConsumer(self, queue, no_ack, use, tag, self._prefetch)
        self._checker.repeats.watch(consumer)
        self.subscriptions += 1 if use is None else use.queue.partitions or 1

        def started(_):
            self.consumers[tag] = consumer
            if self.is_open:
                self._checker.uses.started(use)

        self._call(Basic.Consume(queue=queue, consumer_tag=tag, no_ack=no_ack), started)
        return consumer

    def cancel(self, consumer):
        self._checker.uses.ended(consumer.use)
        self._call(Basic.Cancel(consumer.tag), lambda _: self.consumers.pop(consumer.tag, None))

    def get(self, queue, no_ack=False):
        use = self._checker.uses.asked(self.node, queue)
        self._getter = AmqpConsumer(self, queue, no_ack, use)
        self._checker.repeats.watch(self._getter)

        def answered(_):
            self._getter = None
            self._checker.uses.served(use)

        self._call(Basic.Get(queue=queue, no_ack=no_ack), answered, (Basic.GetOk, Basic.GetEmpty))

    def set_prefetch(self, prefetch, shared=False):
        # Deliveries under the old shared limit may be on their way, so that is no longer checked.
        self._shared_prefetch = 0
        if not shared:
            self._prefetch = prefetch
        self._call(Basic.Qos(0, prefetch, shared))

    def settle(self, tag, outcome=ACK, multiple=False):
        for each in [each for each in self.unsettled if each == tag or (multiple and each < tag)]:
            self._settling[each] = (self.unsettled.pop(each), outcome)
        if not self.transactional:
            self._report_settled()
        if outcome == ACK:
            self._send(Basic.Ack(tag, multiple))
        elif multiple:
            self._send(Basic.Nack(tag, True, outcome == REQUEUE))
        else:
            self._send(Basic.Reject(tag, outcome == REQUEUE))

    def ack_from_now_on(self):
        """And commit, if it is transactional. It need not be idle."""
        self.acks_at_once = True
        if self.is_idle and self.unsettled:
            self.settle(max(self.unsettled), multiple=True)
        if self.is_idle and (self._settling or self._uncommitted):
            self.commit()

    def recover(self):
        """Not in a transaction."""
        self._requeue_all()
        self._call(Basic.Recover(requeue=True))

    def commit(self):
        copies, self._uncommitted = self._uncommitted, []
        for sent in copies:
            self._checker.published(sent)
        self._report_settled()
        self._call(Tx.Commit(), lambda _: self._answered(copies, True))

    def roll_back(self):
        """The checker never hears of its publishes, and so fails if one is delivered."""
        self._take_back()
        self._call(Tx.Rollback())

    def close(self):
        self.end()
        self._call(Channel.Close(200, "", 0, 0), lambda _: self._forget())

    def end(self):
        """The channel is closing, so what it holds goes back."""
        if not self.is_open:
            return
        self.is_open = False
        for consumer in self.consumers.values():
            self._checker.uses.ended(consumer.use)
        # The node may finish a method first, and go on delivering meanwhile.
        self._has_missed = bool(self._calls) or self.is_behind
        self._take_back()
        self._requeue_all()

    def take(self, received):
        if isinstance(received, frame.Method):
            assert self._method is None, f"{received.method} came amid a message's frames"
            if isinstance(received.method, Basic.Deliver | Basic.GetOk):
                self._method = received.method
            else:
                self._take_method(received.method)
        elif isinstance(received, frame.Header):
            self._header = received
        else:
            self._fragments.append(received.fragment)
            if sum(map(len, self._fragments)) >= self._header.body_size:
                method, body = self._method, b"".join(self._fragments)
                self._method, self._fragments = None, []
                self._take_message(method, self._header.properties, body)
        if self.acks_at_once and self.unsettled:
            self.node.call_soon(self.ack_from_now_on)

    def _take_method(self, method):
        match method:
            case Basic.Ack() | Basic.Nack():
                tag = method.delivery_tag
                assert tag in self.unconfirmed, f"{method} is for no unconfirmed publish"
                tags = [t for t in self.unconfirmed if t <= tag] if method.multiple else [tag]
                for each in tags:
                    self._answered(self.unconfirmed.pop(each), isinstance(method, Basic.Ack))
            case Basic.Cancel():
                self._checker.cancelled(self.consumers.pop(method.consumer_tag))
            case Channel.Close(reply_code=code, reply_text=text):
                is_expected = code == _NOT_FOUND or any(reason in text for reason in _REFUSALS)
                assert is_expected, f"a channel closed: {text}"
                self._calls.clear()
                self.end()
                self.socket.send_soon(frame.Method(self._number, Channel.CloseOk()).marshal())
                self._forget()
            case _:
                assert self._calls, f"{method} answers nothing"
                answers, then = self._calls.popleft()
                assert isinstance(method, answers), f"{method} came in place of {answers}"
                then(method)

    def _take_message(self, method, properties, body):
        self._delivered += 1
        assert method.delivery_tag == self._delivered, "a delivery tag is out of sequence"
        if isinstance(method, Basic.GetOk):
            consumer = self._getter
            self._take_method(method)
        else:
            consumer = self.consumers.get(method.consumer_tag)
            assert consumer is not None, "a delivery came before consume-ok, or after the cancel"
        times = delivery_count_in(properties)
        self._checker.delivered(consumer.queue, body, method.redelivered, consumer, times)
        self.bodies.append(body)
        if consumer.no_ack:
            self._checker.settled(consumer.queue, body, ACK)
            return
        consumer.unsettled += 1
        self.unsettled[method.delivery_tag] = (consumer, body)
        if not self.is_open:
            self._requeue_all()
        elif consumer.tag:
            held = sum(each.unsettled for each in self.consumers.values())
            assert consumer.unsettled <= (consumer.prefetch or held), "beyond the prefetch"
            assert held <= (self._shared_prefetch or held), "beyond the shared prefetch"

    def _answered(self, copies, accepted):
        for sent in copies:
            sent.accepted = accepted
            # A nack does not say which queue refused, or why.
            is_unclear = len(copies) > 1 or self.is_behind
            self._checker.answered(sent, is_unclear or sent.handle.is_unavailable())

    def _report_settled(self):
        settling, self._settling = self._settling, {}
        for (consumer, body), outcome in settling.values():
            consumer.unsettled -= 1
            self._checker.settled(consumer.queue, body, outcome)

    def _take_back(self):
        self.unsettled.update({tag: delivery for tag, (delivery, _) in self._settling.items()})
        self._settling, self._uncommitted = {}, []

    def _requeue_all(self):
        self._settling = {tag: (delivery, REQUEUE) for tag, delivery in self.unsettled.items()}
        self.unsettled = {}
        self._report_settled()

    def _forget(self):
        del self.connection.channels[self._number]

    def _call(self, method, then=lambda answer: None, answers=None):
        group, _, name = method.NAME.partition(".")
        answers = answers or getattr(_CLASSES[group], f"{name}Ok")
        self._calls.append((answers, then))
        self._send(method)

    def _send(self, method):
        self.socket.send(frame.Method(self._number, method).marshal())


_CLASSES = {each.NAME: each for each in (Basic, Channel, Confirm, Queue, Tx)}
