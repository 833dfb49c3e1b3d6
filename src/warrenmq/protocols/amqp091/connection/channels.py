"""A connection's channels: gives each its frames in order, and closes it on its errors."""

from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.errors import NotAllowedError
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.throttle import HOLDING
from warrenmq.core.errors import BrokerError
from warrenmq.protocols.amqp091.channel.channel import Channel, ChannelHost
from warrenmq.protocols.amqp091.channel.content import Content
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import (
    Arguments,
    long,
    long_string,
    short,
    short_string,
)
from warrenmq.protocols.amqp091.codec.errors import ChannelError, UnexpectedFrameError
from warrenmq.protocols.amqp091.codec.frames import METHOD
from warrenmq.protocols.amqp091.codec.replies import reply_for
from warrenmq.protocols.amqp091.connection.context import ConnectionContext
from warrenmq.protocols.amqp091.connection.log import ConnectionLog
from warrenmq.protocols.amqp091.methods.channel import handle_method

# Frames that wait behind slow methods, over all channels. Past this the socket is not read, so
# the other channels wait too; below it, they carry on.
HELD_MAX_BYTES: Final = 1024 * 1024
# Once all connections together hold this much, each is not read past its first held frame.
HELD_BUDGET_BYTES: Final = 16 * 1024 * 1024
# About what the objects of a held frame take.
_HELD_OVERHEAD_BYTES: Final = 100
# Not a type of frame: it stands in line behind a channel's frames when the connection closes.
_FINISH: Final = -1
_PUBLISH: Final = long(methods.BASIC_PUBLISH)


def close_arguments(error: BrokerError, method: i64) -> bytes:
    """The same for channel.close and connection.close."""
    reply = reply_for(error)
    return short(reply.code) + short_string(reply.text(error)) + long(method)


@final
class Channels(ChannelHost):
    def __init__(
        self,
        context: ConnectionContext,
        log: ConnectionLog,
        fail: Callable[[Exception, int], None],
    ) -> None:
        self._context = context
        self._log = log
        self._fail_connection = fail
        self._held_bytes: i64 = 0
        self._budgets = context.session.broker.intake
        self._is_aborted = False
        self._on_finished: Callable[[], None] | None = None
        # With those that we have closed, until the client has answered.
        self.by_number: dict[int, Channel] = {}

    def take(self, kind: i64, number: i64, payload: bytes) -> None:
        channel = self.by_number.get(number)
        if channel is not None and _must_wait(channel, kind, payload):
            self._hold(channel, kind, payload)
        else:
            self._handle(channel, kind, number, payload)

    def is_consuming(self) -> bool:
        return any(
            channel.consumers.by_tag or channel.consumers.unacked.count != 0
            for channel in self.by_number.values()
        )

    def cancel_forbidden(self) -> Iterator[None]:
        for channel in list(self.by_number.values()):
            self._context.runtime.run(channel.consumers.cancel_forbidden)
            yield

    def finish(self, done: Callable[[], None]) -> None:
        """Close every channel cleanly, after the frames that it still holds."""
        self._context.outbox.takes_deliveries = False
        for channel in self.by_number.values():
            channel.consumers.refuse_deliveries()
        for number in list(self.by_number):
            self.take(_FINISH, number, b"")
        self._on_finished = done
        self._check_finished()

    def stop_waiting(self) -> None:
        """The client has gone. End the channels that wait only for an answer to give it."""
        for channel in list(self.by_number.values()):
            if channel.is_waiting and channel.held and channel.held[0][0] == _FINISH:
                channel.abort()
                self.channel_resumed(channel)

    def abort(self) -> None:
        self._is_aborted = True
        self._on_finished = None
        channels = list(self.by_number.values())
        self.by_number.clear()
        self._count_held(-self._held_bytes)
        for channel in channels:
            channel.held.clear()
            self._context.runtime.run(channel.abort)

    def channel_failed(self, channel: Channel, error: Exception, method: i64) -> None:
        if not isinstance(error, BrokerError) or reply_for(error).closes_connection:
            self._fail_connection(error, method)
            return
        self._log.channel_error(channel.number, reply_for(error).text(error))
        channel.abort()
        channel.reply(methods.CHANNEL_CLOSE, close_arguments(error, method))

    def channel_closed(self, channel: Channel) -> None:
        self._forget(channel)
        channel.reply(methods.CHANNEL_CLOSE_OK, nowait=channel.method == methods.NO_METHOD)

    def channel_resumed(self, channel: Channel) -> None:
        # The number may close and open again on the way, so each frame looks its channel up.
        while channel.held and not (channel.is_waiting or self._is_aborted):
            kind, payload = channel.held[0]
            if _must_wait(channel, kind, payload):
                break
            channel.held.popleft()
            self._count_held(-len(payload) - _HELD_OVERHEAD_BYTES)
            self.take(kind, channel.number, payload)
        if self._held_bytes <= self._held_max() // 2:
            self._context.throttle.release(HOLDING)
        self._check_finished()

    def _hold(self, channel: Channel, kind: i64, payload: bytes) -> None:
        channel.held.append((kind, payload))
        self._count_held(len(payload) + _HELD_OVERHEAD_BYTES)
        if self._held_bytes > self._held_max():
            self._context.throttle.hold(HOLDING)

    def _count_held(self, change: i64) -> None:
        self._held_bytes += change
        self._budgets.held_request_bytes += change

    def _held_max(self) -> i64:
        return HELD_MAX_BYTES if self._budgets.held_request_bytes <= HELD_BUDGET_BYTES else 0

    def _handle(self, channel: Channel | None, kind: i64, number: i64, payload: bytes) -> None:
        method: i64 = methods.NO_METHOD
        try:
            if kind == _FINISH:
                self._finish(channel)
            elif channel is not None and channel.content is not None:
                method = methods.BASIC_PUBLISH
                _add_content(channel, kind, payload)
            elif kind == METHOD:
                arguments = Arguments(payload)
                method = arguments.method
                if channel is None:
                    self._open(number, arguments)
                elif channel.is_open:
                    handle_method(channel, arguments)
                else:
                    self._while_closing(channel, arguments)
            elif channel is None or channel.is_open:
                raise UnexpectedFrameError("expected method frame, got non method frame instead")
        except AnswerPending as pending:
            assert channel is not None
            _retry_method(channel, pending, payload)
        except Exception as error:
            if channel is None:
                self._fail_connection(error, method)
            else:
                self.channel_failed(channel, error, method)

    def _open(self, number: i64, arguments: Arguments) -> None:
        if arguments.method != methods.CHANNEL_OPEN:
            raise ChannelError("expected 'channel.open'")
        arguments.short_string()
        arguments.end()
        limit = self._context.terms.channel_max
        if limit != 0 and len(self.by_number) >= limit:
            raise NotAllowedError(
                f"number of channels opened ({len(self.by_number)}) "
                f"has reached the negotiated channel_max ({limit})"
            )
        channel = self.by_number[number] = Channel(self, self._context, number)
        channel.reply(methods.CHANNEL_OPEN_OK, long_string(b""))

    def _while_closing(self, channel: Channel, arguments: Arguments) -> None:
        """Drops what the client sent before it saw our close."""
        if arguments.method == methods.CHANNEL_CLOSE_OK:
            self._forget(channel)
        elif arguments.method == methods.CHANNEL_CLOSE:
            channel.close_crossed = True
            channel.reply(methods.CHANNEL_CLOSE_OK)
        elif arguments.method == methods.CHANNEL_OPEN and channel.close_crossed:
            # Some clients take our close-ok as the end, and never send their own.
            self._forget(channel)
            self._open(channel.number, arguments)

    def _finish(self, channel: Channel | None) -> None:
        if channel is None:
            return
        if channel.is_open:
            channel.method = methods.NO_METHOD
            channel.close()
        else:
            self._forget(channel)

    def _forget(self, channel: Channel) -> None:
        self.by_number.pop(channel.number, None)

    def _check_finished(self) -> None:
        done = self._on_finished
        if done is not None and not self.by_number:
            self._on_finished = None
            done()


def _must_wait(channel: Channel, kind: i64, payload: bytes) -> bool:
    """A method waits for the work that its channel has pending. A publish joins that work."""
    is_behind_work = channel.work.pending != 0 and kind == METHOD and channel.is_ready()
    if is_behind_work and not payload.startswith(_PUBLISH):
        channel.work.when_done(channel.wait(lambda _: None))
    return channel.is_waiting


def _add_content(channel: Channel, kind: i64, payload: bytes) -> None:
    content = channel.content
    assert content is not None
    body = content.add(kind, payload)
    if body is None:
        return
    channel.content = None
    content.end()
    try:
        channel.publishing.publish(content.address, content.mandatory, content.properties, body)
    except AnswerPending as pending:
        _retry_publish(channel, pending, content, body)
    finally:
        channel.context.intake.after_body(len(body))


# Apart from their callers, which would otherwise allocate for these closures on every call.


def _retry_method(channel: Channel, pending: AnswerPending, payload: bytes) -> None:
    channel.retry(pending, lambda: handle_method(channel, Arguments(payload)))


def _retry_publish(channel: Channel, pending: AnswerPending, content: Content, body: bytes) -> None:
    publish = channel.publishing.publish
    channel.retry(
        pending, lambda: publish(content.address, content.mandatory, content.properties, body)
    )
