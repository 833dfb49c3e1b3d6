"""The target of a link that publishes: routes each message, and gives it to its queues."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.producer import Producer
from warrenmq.core.broker.requester import Requester
from warrenmq.core.broker.routes import Route
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog.wording import exchange_name
from warrenmq.core.errors import AccessRefusedError, NotFoundError
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.message.amqp10.values import symbol
from warrenmq.core.message.message import NAME_MAX_BYTES, Message, join_address, split_address
from warrenmq.core.message.tables import decode_text, encode_text
from warrenmq.protocols.amqp10.codec import addresses, errors, frames
from warrenmq.protocols.amqp10.codec.errors import LINK, ConditionError
from warrenmq.protocols.amqp10.connection.context import COST_PER_TURN
from warrenmq.protocols.amqp10.links.incoming import IncomingLink, LinkTarget, is_settled
from warrenmq.protocols.amqp10.session.transmitter import Transmitter

# How many values of `to` an anonymous link remembers.
_ADDRESSES_MAX: Final = 64
# A message with more values than this counts against its connection's share of a turn.
_ORDINARY_VALUES_MAX: Final = 128


@final
class PublishingTarget(LinkTarget):
    def __init__(
        self,
        transmitter: Transmitter,
        producer: Producer,
        requester: Requester,
        exchange: str | None,
        key: str | None,
        queue_id: int,
    ) -> None:
        """Without `exchange` each message's `to` says where it goes; without `key`, its subject."""
        self._context = transmitter.context
        self._session = transmitter.context.session
        self._decoder = transmitter.context.service.decoder
        self._channel = transmitter.channel
        self._traffic = transmitter.traffic
        self._producer = producer
        self._requester = requester
        self._exchange = exchange
        self._address = b""
        if exchange is not None and key is not None:
            self._address = join_address(exchange.encode(), key.encode())
        self._queue_id = queue_id
        self._addresses: dict[bytes, bytes] = {}

    def take(self, link: IncomingLink, data: bytes, at: i64, end: i64, tag: i64) -> None:
        decoder = self._decoder
        try:
            values = decoder.read(data, at, end)
        except ValueError as error:
            self._context.spend(COST_PER_TURN)
            raise ConditionError(LINK, errors.DECODE_ERROR, str(error)) from None
        if values > _ORDINARY_VALUES_MAX:
            self._context.spend(values)
        try:
            route = self._route(self._address or self._address_in_message())
            if route.is_fixed and route.handles and decoder.is_ordinary():
                self._traffic.publish += 1
                route.traffic.count(len(route.handles))
                self._enqueue(link, decoder.message(route.address), route.handles, tag)
            else:
                self._publish(link, route, tag)
        except AnswerPending as pending:
            self._retry(pending, link, data[at:end], tag)
        except ConditionError as error:
            self._refuse(link, tag, error)
        finally:
            decoder.body = b""

    def check_access(self) -> None:
        if self._exchange is not None:
            self._session.check("write", "exchange", self._exchange)

    def close(self, link: IncomingLink) -> None:
        self._context.service.forget_queue(self._queue_id, link)

    def _enqueue(
        self, link: IncomingLink, message: Message, handles: list[QueueHandle], tag: i64
    ) -> None:
        if len(handles) > 1:
            link.expect(tag, len(handles))
        self._producer.send(message, handles, link, tag)

    def _address_in_message(self) -> bytes:
        if self._exchange is not None:
            subject = self._decoder.subject or b""
            if len(subject) > NAME_MAX_BYTES:
                text = f"a subject that is a routing key may be {NAME_MAX_BYTES} bytes at most"
                raise ConditionError(LINK, errors.PRECONDITION_FAILED, text)
            return join_address(self._exchange.encode(), subject)
        to = self._decoder.to
        if to is None:
            text = "anonymous terminus requires 'to' address to be set"
            raise ConditionError(LINK, errors.PRECONDITION_FAILED, text)
        address = self._addresses.get(to)
        if address is None:
            if len(self._addresses) >= _ADDRESSES_MAX:
                self._addresses.clear()
            address = self._addresses[to] = _address_of(to)
        return address

    def _route(self, address: bytes) -> Route:
        try:
            return self._session.route_to(address)
        except NotFoundError as error:
            raise errors.as_protocol_error(error) from None
        except AccessRefusedError:
            check_external(self._context.session, split_address(address)[0].decode())
            raise

    def _publish(self, link: IncomingLink, route: Route, tag: i64) -> None:
        decoder, session, scan = self._decoder, self._session, self._context.broker.scan
        self._check_message()
        scan.read(decoder.properties)
        # The user has been checked, and no reply-to has its meaning of AMQP 0-9-1 here.
        scan.direct_reply_at = scan.user_id_at = 0
        routed = session.route_message(
            route, scan, decoder.properties, decoder.body, b"", decoder.origin
        )
        self._traffic.publish += 1
        session.show_publish(routed, self._channel)
        if not session.send_replies(routed):
            if is_settled(tag):
                self._traffic.drop_unroutable += 1
            else:
                self._traffic.return_unroutable += 1
            link.settle(tag, frames.RELEASED)
            # An exchange's history still takes it.
            self._producer.send(routed.message, routed.handles, link, 0)
        elif routed.handles:
            self._enqueue(link, routed.message, routed.handles, tag)
        else:
            link.confirm(tag, True)

    def _check_message(self) -> None:
        claimed, copies = self._decoder.user_id, self._decoder.copies
        principal = self._session.principal
        is_other = bool(claimed) and claimed != encode_text(principal.name)
        if is_other and "impersonator" not in principal.tags:
            raise ConditionError(
                LINK,
                errors.UNAUTHORIZED_ACCESS,
                f"user_id property set to '{decode_text(claimed or b'')}' "
                f"but authenticated user was '{principal.name}'",
            )
        if copies is not None and not (
            isinstance(copies, list) and all(isinstance(key, str) for key in copies)
        ):
            text = "bad value for 'x-cc' message-annotation: it must be a list of strings"
            raise ConditionError(LINK, errors.INVALID_FIELD, text)

    def _retry(self, pending: AnswerPending, link: IncomingLink, payload: bytes, tag: i64) -> None:
        def again(_: object) -> None:
            if link.state.is_open:
                self.take(link, payload, 0, len(payload), tag)

        resume = self._requester.wait(again)
        pending.wait(lambda: resume(None))

    def _refuse(self, link: IncomingLink, tag: i64, error: ConditionError) -> None:
        """An anonymous link outlives a message that names no target, if its sender can be told."""
        if error.condition == errors.UNAUTHORIZED_ACCESS:
            raise error
        if self._exchange is not None:
            link.settle(tag, frames.RELEASED)
            raise error
        if is_settled(tag):
            error.info = {symbol("delivery-tag"): link.delivery_tag}
            raise error
        link.settle(tag, frames.REJECTED, error)


def check_external(session: VhostSession, name: str) -> None:
    """Unlike a missing permission, an internal exchange costs only the link."""
    session.check("write", "exchange", name)
    if name and session.find_exchange(name).internal:
        text = f"forbidden to publish to internal {exchange_name(session.vhost, name)}"
        raise ConditionError(LINK, errors.UNAUTHORIZED_ACCESS, text)


def _address_of(to: bytes) -> bytes:
    text = to.decode("utf-8", "replace")
    destination = addresses.read_version_2(text)
    if destination is None:
        raise ConditionError(LINK, errors.PRECONDITION_FAILED, f"bad 'to' address string: {text}")
    return join_address(destination.exchange.encode(), (destination.key or "").encode())
