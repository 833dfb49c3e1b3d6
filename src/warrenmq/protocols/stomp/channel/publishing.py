"""SEND: declares what its headers call for, and routes its message."""

from typing import Final, final

from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.message.message import Message, join_address
from warrenmq.protocols.stomp.channel.context import ChannelContext
from warrenmq.protocols.stomp.channel.receipts import Receipts
from warrenmq.protocols.stomp.channel.subscribing import Subscribing
from warrenmq.protocols.stomp.channel.subscriptions import Subscriptions
from warrenmq.protocols.stomp.channel.transactions import Transactions
from warrenmq.protocols.stomp.codec.destinations import (
    QUEUE,
    TEMP_QUEUE_PREFIX,
    destination_in,
    name_of,
    usable_destination,
)
from warrenmq.protocols.stomp.codec.errors import StompError
from warrenmq.protocols.stomp.codec.frames import Frame
from warrenmq.protocols.stomp.codec.properties import properties_of

# Clients choose the destinations, so all are forgotten at this number.
_TARGETS_MAX: Final = 128
# Longer properties are not remembered, so that an idle connection stays small.
_REMEMBERED_MAX_BYTES: Final = 1024


@final
class _Target:
    """A destination that has been read."""

    def __init__(self, address: bytes, queue: str) -> None:
        self.address = address
        # The queue to declare, if any.
        self.queue = queue


@final
class Publishing:
    def __init__(
        self,
        context: ChannelContext,
        subscriptions: Subscriptions,
        subscribing: Subscribing,
        transactions: Transactions,
    ) -> None:
        self._context = context
        self._session = context.session
        self._subscriptions = subscriptions
        self._subscribing = subscribing
        self._transactions = transactions
        self._scan = context.session.broker.scan
        self._size_max = context.session.broker.settings.max_message_size
        self.receipts = Receipts(context)
        self._targets: dict[bytes, _Target] = {}
        self._last_frame: Frame | None = None
        self._last_properties = b""

    def send(self, frame: Frame, body: bytes) -> None:
        if b"message-id" in frame.headers:
            raise StompError("Invalid header", "'message-id' is not allowed on 'SEND'.\n")
        if len(body) > self._size_max:
            raise PreconditionFailedError(
                f"message size {len(body)} is larger than configured max size {self._size_max}"
            )
        text = destination_in(frame.command, frame.headers)
        target = self._targets.get(text) or self._add_target(text)
        if target.queue and not self._context.has_declared(target.queue):
            self._declare_first(frame, body, target)
        else:
            self._send_to(target.address, frame, body)

    def _add_target(self, text: bytes) -> _Target:
        destination = usable_destination(b"SEND", text, self._context.topic_exchange)
        target = _Target(
            join_address(destination.exchange, destination.key),
            name_of(destination.key) if destination.kind == QUEUE else "",
        )
        if len(self._targets) >= _TARGETS_MAX:
            self._targets.clear()
        self._targets[text] = target
        return target

    def _declare_first(self, frame: Frame, body: bytes, target: _Target) -> None:
        then = self._context.requests.authorized(lambda: self._send_to(target.address, frame, body))
        self._subscribing.declare_named(frame, target.queue, then)

    def _open_replies_first(self, address: bytes, frame: Frame, body: bytes, name: bytes) -> None:
        then = self._context.requests.authorized(lambda: self._send_to(address, frame, body))
        self._subscribing.open_temp_queue(name, then)

    def _send_to(self, address: bytes, frame: Frame, body: bytes) -> None:
        reply_to, reply_queue = frame.headers.get(b"reply-to"), b""
        if reply_to is not None and reply_to.startswith(TEMP_QUEUE_PREFIX):
            reply_queue = self._subscriptions.temp_queue(reply_to)
            if not reply_queue:
                self._open_replies_first(address, frame, body, reply_to)
                return
        if frame is self._last_frame and not reply_queue:
            properties = self._last_properties
        else:
            properties = properties_of(frame, reply_queue)
            if len(properties) <= _REMEMBERED_MAX_BYTES:
                self._last_frame, self._last_properties = frame, properties
        if b"transaction" in frame.headers:
            self._transactions.add_send(frame, address, properties, body)
        else:
            self._publish(address, properties, body, frame.headers.get(b"receipt"))

    def _publish(
        self, address: bytes, properties: bytes, body: bytes, receipt: bytes | None
    ) -> None:
        context, scan = self._context, self._scan
        route = self._session.route_to(address)
        scan.read(properties)
        handles: list[QueueHandle] = route.handles
        accepted = True
        if route.is_fixed and handles and scan.is_ordinary():
            message = Message(
                route.address, properties, body, scan.persistent, scan.priority, scan.ttl_ms
            )
            route.traffic.count(len(handles))
        else:
            routed = self._session.route_message(route, scan, properties, body, context.reply_name)
            message, handles, accepted = routed.message, routed.handles, context.announce(routed)
        if receipt is None:
            context.producer.send(message, handles, NO_CONFIRMS, 0)
        elif handles and accepted:
            tag = self.receipts.issue(receipt, len(handles))
            context.producer.send(message, handles, self.receipts, tag)
        else:
            self.receipts.confirm(self.receipts.issue(receipt, 0), accepted)
        context.traffic.publish += 1
