"""A connection's channels: gives each its frames in order, and closes it on its errors."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.amqp import methods
from warrenmq.amqp.arguments import Arguments, long, long_string, short, short_string
from warrenmq.amqp.errors import ChannelError, NotAllowedError, UnexpectedFrameError
from warrenmq.amqp.frames import METHOD
from warrenmq.amqp.replies import reply_for
from warrenmq.clients.channel import Channel, ChannelHost
from warrenmq.clients.channel_methods import handle_method
from warrenmq.clients.journal import Journal
from warrenmq.clients.session import Session
from warrenmq.clients.throttle import HOLDING
from warrenmq.errors import BrokerError

# Frames that wait behind slow methods, over all channels. Past this the socket is not read, so
# the other channels wait too; below it, they carry on.
HELD_MAX_BYTES: Final = 1024 * 1024
# About what the objects of a held frame take.
_HELD_OVERHEAD_BYTES: Final = 100
# Not a type of frame: it stands in line behind a channel's frames when the connection closes.
_FINISH: Final = -1


def close_arguments(error: BrokerError, method: i64) -> bytes:
    """The same for channel.close and connection.close."""
    reply = reply_for(error)
    return short(reply.code) + short_string(reply.text(error)) + long(method)


@final
class Channels(ChannelHost):
    def __init__(
        self, session: Session, journal: Journal, fail: Callable[[Exception, int], None]
    ) -> None:
        self._session = session
        self._journal = journal
        self._fail_connection = fail
        self._held_bytes: i64 = 0
        self._is_finishing = False
        self._is_aborted = False
        self._on_finished: Callable[[], None] | None = None
        # With those that we have closed, until the client has answered.
        self.by_number: dict[int, Channel] = {}

    def take(self, kind: i64, number: i64, payload: bytes) -> None:
        channel = self.by_number.get(number)
        if channel is not None and channel.is_waiting:
            self._hold(channel, kind, payload)
        else:
            self._handle(channel, kind, number, payload)

    def set_paused(self, paused: bool) -> None:
        for channel in list(self.by_number.values()):
            channel.consumers.set_paused(paused or self._is_finishing)

    def finish(self, done: Callable[[], None]) -> None:
        """Close every channel cleanly, after the frames that it still holds."""
        self._is_finishing = True
        self.set_paused(True)
        for number in list(self.by_number):
            self.take(_FINISH, number, b"")
        self._on_finished = done
        self._check_finished()

    def abort(self) -> None:
        self._is_aborted = True
        self._on_finished = None
        channels = list(self.by_number.values())
        self.by_number.clear()
        for channel in channels:
            channel.abort()

    def channel_failed(self, channel: Channel, error: Exception, method: i64) -> None:
        if not isinstance(error, BrokerError) or reply_for(error).closes_connection:
            self._fail_connection(error, method)
            return
        self._journal.channel_error(channel.number, reply_for(error).text(error))
        channel.abort()
        channel.reply(methods.CHANNEL_CLOSE, close_arguments(error, method))

    def channel_closed(self, channel: Channel) -> None:
        self._forget(channel)
        channel.reply(methods.CHANNEL_CLOSE_OK, nowait=channel.method == methods.NO_METHOD)

    def channel_resumed(self, channel: Channel) -> None:
        # The number may close and open again on the way, so each frame looks its channel up.
        while channel.held and not (channel.is_waiting or self._is_aborted):
            kind, payload = channel.held.popleft()
            self._held_bytes -= len(payload) + _HELD_OVERHEAD_BYTES
            self.take(kind, channel.number, payload)
        if self._held_bytes <= HELD_MAX_BYTES // 2:
            self._session.throttle.release(HOLDING)
        self._check_finished()

    def _hold(self, channel: Channel, kind: i64, payload: bytes) -> None:
        channel.held.append((kind, payload))
        self._held_bytes += len(payload) + _HELD_OVERHEAD_BYTES
        if self._held_bytes > HELD_MAX_BYTES:
            self._session.throttle.hold(HOLDING)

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
        limit = self._session.terms.channel_max
        if limit != 0 and len(self.by_number) >= limit:
            raise NotAllowedError(
                f"number of channels opened ({len(self.by_number)}) "
                f"has reached the negotiated channel_max ({limit})"
            )
        channel = self.by_number[number] = Channel(self, self._session, number)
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


def _add_content(channel: Channel, kind: i64, payload: bytes) -> None:
    content = channel.content
    assert content is not None
    body = content.add(kind, payload)
    if body is not None:
        channel.content = None
        channel.publishing.publish(content.address, content.mandatory, content.properties, body)
