"""The commands that begin and end a connection's publishers and subscriptions."""

# Interpreted: it is on no message's path.

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.super_streams import find_stream, partition_index
from warrenmq.core.catalog.access import Right
from warrenmq.core.errors import AccessRefusedError, BrokerError, PreconditionFailedError
from warrenmq.core.forwarding.streams.proxy import StreamProxy
from warrenmq.core.message.tables import encode_table
from warrenmq.core.streams.starts import StreamStart
from warrenmq.protocols.stream import codes
from warrenmq.protocols.stream.codes import CommandRefusedError
from warrenmq.protocols.stream.consumer_updates import ConsumerUpdates
from warrenmq.protocols.stream.context import StreamContext
from warrenmq.protocols.stream.delivering import ChunkSubscription, ChunkSubscriptions
from warrenmq.protocols.stream.fields import CommandFields, frame, short, string
from warrenmq.protocols.stream.groups.member import GroupMember
from warrenmq.protocols.stream.groups.rosters import LocalRosters
from warrenmq.protocols.stream.publishing import StreamPublishers
from warrenmq.protocols.stream.request import StreamRequest
from warrenmq.protocols.stream.starts import read_position, start_at

# Of a publisher, a group or a stored offset, as in RabbitMQ.
REFERENCE_MAX_BYTES: Final = 255


def check_reference(reference: str) -> None:
    if len(reference.encode()) > REFERENCE_MAX_BYTES:
        raise PreconditionFailedError(f"a reference may be {REFERENCE_MAX_BYTES} bytes at most")


def stream_failure(stream: StreamProxy, error: BrokerError) -> CommandRefusedError:
    code = codes.STREAM_DOES_NOT_EXIST if stream.is_deleted else codes.STREAM_NOT_AVAILABLE
    return CommandRefusedError(code, str(error))


def consumer_tag(number: int) -> str:
    """How listings and events name a subscription."""
    return f"stream.subid-{number}"


class StreamUses:
    """A connection's publishers and subscriptions, 256 of each at most, and their streams."""

    def __init__(
        self, context: StreamContext, rosters: LocalRosters, updates: ConsumerUpdates
    ) -> None:
        self._context = context
        self._session = context.session
        self._rosters = rosters
        self._updates = updates
        self.publishers = StreamPublishers(context)
        self.subscriptions = ChunkSubscriptions(context, self._subscription_ended)
        # By the number of their subscription.
        self.members: dict[int, GroupMember] = {}
        self._use_counts: Counter[StreamProxy] = Counter()
        self._unwatch: dict[StreamProxy, Callable[[], None]] = {}
        # The subscription that is yet to be answered.
        self._starting: tuple[ChunkSubscription, StreamRequest] | None = None

    def open_stream(self, right: Right, name: str) -> StreamProxy:
        session = self._session
        session.check(right, "queue", name)
        return session.broker.queues.stream(find_stream(session, name))

    def declare_publisher(self, request: StreamRequest, fields: CommandFields) -> None:
        number, reference, name = fields.byte(), fields.string(), fields.string()
        if alarm := self._session.broker.alarm:
            raise PreconditionFailedError(f"publishers are blocked: {alarm}")
        stream = self.open_stream("write", name)
        check_reference(reference)
        for other in self.publishers.by_number.values():
            is_namesake = reference and (other.stream, other.reference) == (stream, reference)
            if other.number == number or is_namesake:
                raise PreconditionFailedError("the connection has a publisher of that id or name")
        self.publishers.add(number, reference, stream)
        self._use(stream)
        request.succeed()

    def delete_publisher(self, request: StreamRequest, fields: CommandFields) -> None:
        number = fields.byte()
        if number not in self.publishers.by_number:
            raise CommandRefusedError(codes.PUBLISHER_DOES_NOT_EXIST, f"no publisher {number}")
        self._remove_publisher(number)
        request.succeed()

    def subscribe(self, request: StreamRequest, fields: CommandFields) -> None:
        number, name = fields.byte(), fields.string()
        position, credit, properties = read_position(fields), fields.short(), fields.pairs()
        stream, start = self.open_stream("read", name), start_at(position, properties)
        is_single = properties.get("single-active-consumer") == "true"
        check_reference(properties.get("name", ""))
        if number in self.subscriptions.by_number:
            text = f"subscription {number} exists"
            raise CommandRefusedError(codes.SUBSCRIPTION_ID_ALREADY_EXISTS, text)
        if is_single and "name" not in properties:
            raise PreconditionFailedError("a single active consumer needs a name")
        subscription = self.subscriptions.add(number, stream, properties)
        subscription.add_credit(credit)
        self._use(stream)
        self._starting = subscription, request
        options: dict[str, object] = {"arguments": encode_table({**properties})}
        self._context.events.consumer_started(0, name, consumer_tag(number).encode(), options)
        done = request.wait(self._subscribed, self._not_subscribed)
        if is_single:
            self._join_group(subscription, start, done)
        else:
            subscription.start(start, lambda error: done(error and stream_failure(stream, error)))

    def unsubscribe(self, request: StreamRequest, fields: CommandFields) -> None:
        number = fields.byte()
        if number not in self.subscriptions.by_number:
            text = f"no subscription {number}"
            raise CommandRefusedError(codes.SUBSCRIPTION_ID_DOES_NOT_EXIST, text)
        self._remove_subscription(number)
        request.succeed()

    def end_forbidden(self) -> Iterator[None]:
        """Of each stream that the user may no longer use as the connection does."""
        writing = {each.stream for each in self.publishers.by_number.values()}
        reading = {each.stream for each in self.subscriptions.by_number.values()}
        rights: tuple[tuple[Right, set[StreamProxy]], ...] = ("write", writing), ("read", reading)
        for right, streams in rights:
            for stream in streams:
                self._context.runtime.run(partial(self._end_if_forbidden, right, stream))
                yield

    def close(self) -> None:
        for number in list(self.publishers.by_number):
            self._remove_publisher(number)
        for number in list(self.subscriptions.by_number):
            self._remove_subscription(number)

    def _join_group(
        self,
        subscription: ChunkSubscription,
        start: StreamStart,
        done: Callable[[BrokerError | None], None],
    ) -> None:
        super_stream = subscription.properties.get("super-stream", "")
        partition = partition_index(self._session, super_stream, subscription.stream.queue.name)
        ask = partial(self._updates.ask, subscription, start)
        try:
            self.members[subscription.number] = GroupMember(
                self._context.runtime, self._rosters, subscription, partition, ask, done
            )
        except BrokerError as error:
            done(error)

    def _subscribed(self, _: None) -> None:
        assert self._starting is not None
        (_subscription, request), self._starting = self._starting, None
        request.succeed()

    def _not_subscribed(self, error: BrokerError) -> None:
        assert self._starting is not None
        (subscription, request), self._starting = self._starting, None
        self._remove_subscription(subscription.number)
        request.refuse(error)

    def _end_if_forbidden(self, right: Right, stream: StreamProxy) -> None:
        try:
            self._session.check(right, "queue", stream.queue.name)
        except AnswerPending as pending:
            again = partial(self._end_if_forbidden, right, stream)
            pending.wait(lambda: self._context.runtime.defer(again))
        except AccessRefusedError:
            self._end_uses_of(stream)

    def _subscription_ended(self, subscription: ChunkSubscription) -> None:
        if self.subscriptions.by_number.get(subscription.number) is subscription:
            self._stream_ended(subscription.stream)

    def _stream_ended(self, stream: StreamProxy) -> None:
        self._context.runtime.run(lambda: self._end_uses_of(stream))

    def _end_uses_of(self, stream: StreamProxy) -> None:
        """The protocol can only end them all at once."""
        if self._starting is not None and self._starting[0].stream is stream:
            self._not_subscribed(stream_failure(stream, BrokerError("the stream has gone")))
        if stream not in self._use_counts:
            return
        for publisher in list(self.publishers.by_number.values()):
            if publisher.stream is stream:
                self._remove_publisher(publisher.number)
        for subscription in list(self.subscriptions.by_number.values()):
            if subscription.stream is stream:
                self._remove_subscription(subscription.number)
        self._context.error_counts[codes.STREAM_NOT_AVAILABLE] += 1
        update = short(codes.STREAM_NOT_AVAILABLE) + string(stream.queue.name)
        self._context.output.answer(frame(codes.METADATA_UPDATE, update))

    def _remove_publisher(self, number: int) -> None:
        stream = self.publishers.by_number[number].stream
        self.publishers.remove(number)
        self._release(stream)

    def _remove_subscription(self, number: int) -> None:
        subscription = self.subscriptions.by_number[number]
        self.subscriptions.remove(number)
        if member := self.members.pop(number, None):
            self._updates.forget(subscription)
            member.leave()
        tag = consumer_tag(number).encode()
        self._context.events.consumer_ended(0, subscription.stream.queue.name, tag)
        self._release(subscription.stream)

    def _use(self, stream: StreamProxy) -> None:
        self._use_counts[stream] += 1
        if stream not in self._unwatch:
            self._unwatch[stream] = stream.watch(lambda: self._stream_ended(stream))

    def _release(self, stream: StreamProxy) -> None:
        self._use_counts[stream] -= 1
        if self._use_counts[stream] == 0:
            del self._use_counts[stream]
            self._unwatch.pop(stream)()
