"""basic.publish: routes a channel's messages, and returns, confirms or holds them for a commit."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.producer import DIRECT_QUEUES_MAX, Producer
from warrenmq.core.broker.routes import RoutedMessage
from warrenmq.core.broker.work import QUEUE_COST
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.message.message import Message
from warrenmq.protocols.amqp091.channel.confirms import Confirms
from warrenmq.protocols.amqp091.channel.consumers import Consumers
from warrenmq.protocols.amqp091.channel.transactions import ChannelTransaction, Commit
from warrenmq.protocols.amqp091.codec.arguments import short, short_string
from warrenmq.protocols.amqp091.codec.methods import BASIC_RETURN
from warrenmq.protocols.amqp091.codec.replies import NO_ROUTE
from warrenmq.protocols.amqp091.connection.context import ConnectionContext

_NO_ROUTE_ARGUMENTS: Final = short(NO_ROUTE.code) + short_string(NO_ROUTE.name.encode())


@final
class Publishing:
    """A channel's publishing mode: plain, with confirms, or transactional."""

    def __init__(
        self, context: ConnectionContext, channel: i64, consumers: Consumers, producer: Producer
    ) -> None:
        self._context = context
        self._session = context.session
        self._channel = channel
        self._consumers = consumers
        self._producer = producer
        self._traffic = consumers.traffic
        self._scan = context.session.broker.scan
        # At most one of these is set.
        self.confirms: Confirms | None = None
        self.transaction: ChannelTransaction | None = None

    def publish(self, address: bytes, mandatory: bool, properties: bytes, body: bytes) -> None:
        """`address` is the exchange and the routing key, as two well-formed short strings."""
        route = self._session.route_to(address)
        scan = self._scan
        scan.read(properties)
        if route.is_fixed and route.handles and scan.is_ordinary() and self.transaction is None:
            message = Message(
                route.address, properties, body, scan.persistent, scan.priority, scan.ttl_ms
            )
            self._traffic.publish += 1
            route.traffic.count(len(route.handles))
            self._enqueue(message, route.handles)
            return
        reply_name = self._consumers.reply_name
        routed = self._session.route_message(route, scan, properties, body, reply_name)
        self._traffic.publish += 1
        if self.transaction is not None:
            self._context.intake.add_uncommitted(routed.message.weight)
            self.transaction.add(routed, mandatory)
            return
        accepted = self._reply_or_return(routed, mandatory)
        if routed.handles and accepted:
            self._enqueue(routed.message, routed.handles)
        elif self.confirms is not None:
            self.confirms.confirm(self.confirms.issue(0), accepted)

    def commit(self, transaction: ChannelTransaction, countdown: Countdown) -> Iterator[int]:
        commit, intake = Commit(countdown), self._context.intake
        transaction.publishes.reverse()
        transaction.mandatory.reverse()
        previous: list[QueueHandle] = []
        while transaction.publishes:
            routed = transaction.publishes.pop()
            if not self._reply_or_return(routed, transaction.mandatory.pop()):
                countdown.expect()
                commit.confirm(1, False)
            is_batched = routed.handles is previous and len(previous) <= DIRECT_QUEUES_MAX
            previous = routed.handles
            for handle in previous:
                countdown.expect()
                self._producer.hand_over(handle, routed.message, commit, 1)
                yield 1 if is_batched else QUEUE_COST
            intake.note_commit_progress(routed.message.weight)
            yield 1 + routed.message.weight // 1024
        intake.end_transaction(transaction.weight)

    def _enqueue(self, message: Message, handles: list[QueueHandle]) -> None:
        confirms = self.confirms
        if confirms is None:
            self._producer.send(message, handles, NO_CONFIRMS, 0)
        else:
            self._producer.send(message, handles, confirms, confirms.issue(len(handles)))

    def _reply_or_return(self, routed: RoutedMessage, mandatory: bool) -> bool:
        """Send the direct replies, or deal with a message that goes nowhere. False is a nack."""
        self._session.show_publish(routed, self._channel)
        if self._session.send_replies(routed):
            return True
        if mandatory and not self._consumers.is_closed:
            arguments = _NO_ROUTE_ARGUMENTS + routed.message.address
            self._context.outbox.message(self._channel, BASIC_RETURN, arguments, routed.message)
            self._traffic.return_unroutable += 1
        else:
            self._traffic.drop_unroutable += 1
        # A node that is cut off may not have heard of the binding that would have matched.
        return self._session.broker.changes.is_current()
