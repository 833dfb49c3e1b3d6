"""SUBSCRIBE and UNSUBSCRIBE, and the queues that destinations call for."""

# Interpreted: it is not on a message's path.

from collections.abc import Callable
from typing import Final

from warrenmq.core.broker.consuming.checks import check_consumer
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.queue_requests import DeclaredQueue
from warrenmq.core.broker.replies.direct import REPLY_PREFIX
from warrenmq.core.broker.requester import when_authorized
from warrenmq.core.catalog.records import Binding
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.message import check_routing_key
from warrenmq.core.message.scan import DIRECT_REPLY_TO
from warrenmq.core.message.tables import Field, encode_table
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.protocols.stomp.channel.context import ChannelContext
from warrenmq.protocols.stomp.channel.subscriptions import (
    BY_DESTINATION,
    BY_ID,
    StompSubscription,
    Subscriptions,
    described,
)
from warrenmq.protocols.stomp.codec.destinations import (
    EXCHANGE,
    QUEUE,
    TEMP_QUEUE_PREFIX,
    TOPIC,
    StompDestination,
    destination_in,
    name_of,
    parse_destination,
    usable_destination,
)
from warrenmq.protocols.stomp.codec.errors import FatalStompError, StompError, shown
from warrenmq.protocols.stomp.codec.frames import Frame
from warrenmq.protocols.stomp.codec.queue_headers import (
    SUBSCRIPTION_PREFIX,
    consumer_arguments,
    durable_queue_name,
    is_durable,
    wanted_queue,
)

_ACK_MODES: Final = (b"auto", b"client", b"client-individual")
_PREFETCH_MAX: Final = 65_535
# Each MESSAGE frame repeats its subscription's id, and each delivery is budgeted without it.
_TAG_MAX_BYTES: Final = 1024


class Subscribing:
    def __init__(self, context: ChannelContext, subscriptions: Subscriptions) -> None:
        self._context = context
        self._session = context.session
        self._requests = context.requests
        self._subscriptions = subscriptions

    def subscribe(self, frame: Frame) -> None:
        _check_durable_id(frame)
        text = destination_in(frame.command, frame.headers)
        destination = usable_destination(frame.command, text, self._context.topic_exchange)
        tag, ack_mode = _tag_of(frame), frame.headers.get(b"ack", b"auto")
        if ack_mode not in _ACK_MODES:
            raise StompError(
                "Invalid header",
                f"'ack' must be auto, client or client-individual, not '{shown(ack_mode)}'.\n",
            )
        prefetch_count = frame.number(b"prefetch-count", 0, _PREFETCH_MAX)
        arguments = consumer_arguments(frame)
        if self._subscriptions.has(tag):
            raise FatalStompError(
                "Duplicated subscription identifier",
                f"A subscription identified by '{shown(tag)}' already exists.",
            )

        def consume(queue: str, keep: Callable[[], None] = lambda: None) -> None:
            def started(subscription: StompSubscription) -> None:
                keep()
                subscription.topic = destination.key if destination.kind == TOPIC else None
                self._context.send_receipt(frame)

            if prefetch_count is not None:
                # As in RabbitMQ, it also holds for later subscriptions that name none.
                self._subscriptions.prefetch.set_consumer_limit(prefetch_count, False)
            self._consume(queue, tag, ack_mode, arguments, started)

        if destination.kind in (EXCHANGE, TOPIC):
            self._bind_own_queue(frame, destination, consume)
            return
        name = name_of(destination.key)
        if destination.key == DIRECT_REPLY_TO:
            self._consume_replies(frame, tag, ack_mode)
        elif destination.kind == QUEUE and not self._context.has_declared(name):
            self.declare_named(frame, name, self._requests.authorized(lambda: consume(name)))
        else:
            consume(name)

    def unsubscribe(self, frame: Frame) -> None:
        _check_durable_id(frame)
        tag, context = _tag_of(frame), self._context
        if tag == self._subscriptions.reply_tag:
            self._subscriptions.stop_replies()
            context.send_receipt(frame)
            return
        subscription = self._subscriptions.by_tag.get(tag)
        if subscription is None:
            raise StompError(
                "No subscription found",
                "UNSUBSCRIBE must refer to an existing subscription.\n"
                f'Subscription to "{described(tag)}" not found.\n',
            )
        topic = subscription.topic if is_durable(frame) else None
        name = "" if topic is None else self._own_queue_name(frame, topic)

        def finish() -> None:
            if name:
                self._session.delete_queue(
                    name, False, False, self._requests, lambda _: context.send_receipt(frame)
                )
            else:
                context.send_receipt(frame)

        countdown = Countdown(self._requests.wait(self._requests.authorized(finish)))
        subscription.cancel(countdown)
        context.work.run(subscription.requeue_all())
        countdown.start()

    def declare_named(self, frame: Frame, name: str, done: Callable[[object], None]) -> None:
        """The queue of a `/queue/` destination."""

        def declared(_: DeclaredQueue) -> None:
            self._context.note_declared(name)
            done(None)

        if name.encode().startswith(REPLY_PREFIX):
            done(None)
        else:
            self._declare(frame, QUEUE, name, declared)

    def open_temp_queue(self, destination: bytes, done: Callable[[object], None]) -> None:
        """Its messages come to a subscription that has the destination as its id."""
        parse_destination(destination)
        tag = _checked(BY_ID + destination)

        def declared(queue: DeclaredQueue) -> None:
            when_authorized(
                self._requests, lambda: self._consume(queue.name, tag, b"auto", {}, done)
            )

        self._session.declare_queue("", False, True, b"", self._requests, declared, exclusive=True)

    def _declare(
        self, frame: Frame, kind: str, name: str, done: Callable[[DeclaredQueue], None]
    ) -> None:
        durable, auto_delete, exclusive, arguments = wanted_queue(frame, kind)
        self._session.declare_queue(
            name, durable, auto_delete, arguments, self._requests, done, exclusive
        )

    def _own_queue_name(self, frame: Frame, pattern: bytes) -> str:
        if name := frame.headers.get(b"x-queue-name"):
            return name_of(name)
        if is_durable(frame):
            return durable_queue_name(pattern, frame.headers[b"id"])
        return self._session.unique_name(SUBSCRIPTION_PREFIX)

    def _bind_own_queue(
        self,
        frame: Frame,
        destination: StompDestination,
        consume: Callable[[str, Callable[[], None]], None],
    ) -> None:
        session, exchange = self._session, name_of(destination.exchange)
        # What is likely to fail does so before there is a queue to clear away.
        check_routing_key(destination.key)
        session.check("read", "exchange", exchange)
        session.check_topic("read", exchange, destination.key)
        session.find_exchange(exchange)

        def declared(answer: DeclaredQueue) -> None:
            queue = session.find_queue(answer.name)
            # Until it has had a consumer nothing else would delete it, should the connection end.
            is_provisional = answer.is_new and queue.owner is None
            if is_provisional:
                session.exclusive_queues.add(queue.id)

            def keep() -> None:
                if is_provisional:
                    session.exclusive_queues.discard(queue.id)

            binding = Binding(session.vhost, exchange, queue.name, True, destination.key, b"")
            bound = self._requests.authorized(lambda: consume(queue.name, keep))
            when_authorized(self._requests, lambda: session.bind(binding, self._requests, bound))

        name = self._own_queue_name(frame, destination.key)
        self._declare(frame, destination.kind, name, declared)

    def _consume(
        self,
        queue: str,
        tag: bytes,
        ack_mode: bytes,
        arguments: dict[str, Field],
        on_start: Callable[[StompSubscription], None],
    ) -> None:
        handle, no_ack = self._session.open_queue(queue), ack_mode == b"auto"
        check_consumer(handle.queue, arguments, self._subscriptions.prefetch, no_ack)
        priority = arguments["x-priority"].integer() if "x-priority" in arguments else 0
        options = ConsumerOptions(tag=shown(tag), priority=priority, no_ack=no_ack)
        subscription = StompSubscription(self._subscriptions, tag, handle, ack_mode)
        subscription.arguments = encode_table(dict(arguments))

        def subscribed(_: object) -> None:
            subscription.start()
            on_start(subscription)

        answer = self._requests.wait(subscribed)
        subscription.subscription = handle.subscribe_with(subscription, options, arguments, answer)

    def _consume_replies(self, frame: Frame, tag: bytes, ack_mode: bytes) -> None:
        if self._subscriptions.reply_tag:
            raise PreconditionFailedError("reply consumer already set")
        if ack_mode != b"auto":
            raise PreconditionFailedError("reply consumer cannot acknowledge")
        self._subscriptions.start_replies(tag)
        self._context.send_receipt(frame)


def _tag_of(frame: Frame) -> bytes:
    given, destination = frame.headers.get(b"id"), frame.headers.get(b"destination")
    command = shown(frame.command)
    if given is not None and given.startswith(TEMP_QUEUE_PREFIX):
        raise StompError("Invalid id", f"{command} 'id' may not start with /temp-queue/\n")
    if given is not None:
        return _checked(BY_ID + given)
    if destination is None:
        raise StompError(
            "Missing destination or id", f"{command} must include a 'destination' or 'id' header"
        )
    return _checked(BY_DESTINATION + destination)


def _checked(tag: bytes) -> bytes:
    if len(tag) > len(BY_ID) + _TAG_MAX_BYTES:
        raise StompError("Invalid id", f"An id may be {_TAG_MAX_BYTES} bytes at most\n")
    return tag


def _check_durable_id(frame: Frame) -> None:
    if is_durable(frame) and b"id" not in frame.headers:
        raise StompError("Missing Header", "Header 'id' is required for durable subscriptions")
