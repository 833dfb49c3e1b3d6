"""The sessions of an open connection, and what they ask of it."""

# Interpreted: no message comes this way.

import logging
from collections.abc import Callable, Iterator
from functools import partial

from warrenmq.core.broker.errors import LoginRefusedError, NotAllowedError
from warrenmq.core.broker.principal import AnswerPending, Principal
from warrenmq.core.broker.requester import Requester, when_authorized
from warrenmq.core.broker.throttle import BLOCKED
from warrenmq.core.errors import AccessRefusedError, BrokerError
from warrenmq.core.message.amqp10.values import TypedValue, uint
from warrenmq.core.message.amqp10.writing import composite
from warrenmq.protocols.amqp10.codec import errors, frames
from warrenmq.protocols.amqp10.codec.errors import CONNECTION, ConditionError
from warrenmq.protocols.amqp10.codec.performatives import BeginFrame, read_attach
from warrenmq.protocols.amqp10.connection.context import ConnectionContext
from warrenmq.protocols.amqp10.session.attaching import LinkOpening
from warrenmq.protocols.amqp10.session.session import Session
from warrenmq.protocols.amqp10.session.transmitter import INCOMING_WINDOW


class Sessions:
    """Each session's `SessionHost`. Channels and handles have the same numbers both ways."""

    def __init__(
        self,
        context: ConnectionContext,
        by_channel: dict[int, Session],
        fail: Callable[[BrokerError], None],
        on_expiry: Callable[[BrokerError], None],
        log: Callable[[int, str], None],
    ) -> None:
        self.context = context
        self.by_channel = by_channel
        self._fail = fail
        self._on_expiry = on_expiry
        self._log = log
        self._on_all_ended: Callable[[], None] | None = None

    def begin(self, channel: int, begin: BeginFrame) -> None:
        broker = self.context.broker
        handle_max = min(begin.handle_max, broker.settings.links_max - 1)
        session = self.by_channel[channel] = Session(self.context, self, channel, handle_max)
        transmitter = session.transmitter
        transmitter.next_incoming_id = begin.next_outgoing_id
        transmitter.incoming_window = INCOMING_WINDOW if broker.alarm is None else 0
        transmitter.remote_incoming_window = begin.incoming_window
        transmitter.remote_outgoing_window = begin.outgoing_window
        numbers = (0, transmitter.incoming_window, frames.SERIAL_MASK, handle_max)
        fields: list[object] = [TypedValue("ushort", channel), *map(uint, numbers)]
        transmitter.send(composite(frames.BEGIN, fields))

    def finish(self, done: Callable[[], None]) -> None:
        """Carry out what the client has sent, and end each session."""
        self._on_all_ended = done
        for session in list(self.by_channel.values()):
            session.finish()
        self._check_all_ended()

    def abort(self) -> None:
        for session in list(self.by_channel.values()):
            session.abort()

    def follow_alarm(self) -> None:
        """Only transfers stop, so the client can still settle, and so relieve the node."""
        context = self.context
        window = INCOMING_WINDOW if context.broker.alarm is None else 0
        for session in self.by_channel.values():
            session.transmitter.set_incoming_window(window)
        if window:
            context.bytes_during_alarm = 0
            context.throttle.release(BLOCKED)

    def check_access(self) -> Iterator[None]:
        for session in list(self.by_channel.values()):
            checks = [link.check_access for link in session.outgoing.values()]
            for check in checks + [link.target.check_access for link in session.incoming.values()]:
                self.context.runtime.run(partial(self._check_link, session, check))
                yield

    # What a session calls.

    def attach(self, session: Session, fields: object) -> None:
        log = partial(self._log, logging.WARNING)
        LinkOpening(session, read_attach(fields), self._renew_token, log).start()

    def fail(self, error: BrokerError) -> None:
        self._fail(error)

    def note_error(self, subject: str, error: ConditionError) -> None:
        self._log(logging.WARNING, f"lost {subject}: {error.condition} {error}")

    def session_ended(self, session: Session) -> None:
        del self.by_channel[session.transmitter.channel]
        self._check_all_ended()

    def _check_all_ended(self) -> None:
        if self._on_all_ended is not None and not self.by_channel:
            done, self._on_all_ended = self._on_all_ended, None
            done()

    def _check_link(self, session: Session, check: Callable[[], None]) -> None:
        try:
            check()
        except AnswerPending as pending:
            again = partial(self._check_link, session, check)
            pending.wait(lambda: self.context.runtime.defer(again))
        except AccessRefusedError as error:
            session.fail(error)

    def _renew_token(self, token: bytes, requester: Requester, done: Callable[[], None]) -> None:
        context, vhost = self.context, self.context.session

        def refused(error: BrokerError) -> None:
            context.events.login_refused(vhost.principal.name, "update-secret", str(error))
            text = "the new token was refused: see the broker's log"
            raise ConditionError(CONNECTION, errors.UNAUTHORIZED_ACCESS, text)

        def take_up(principal: Principal) -> None:
            if principal is not vhost.principal:
                try:
                    vhost.renew(principal, self._on_expiry)
                except NotAllowedError as error:
                    refused(LoginRefusedError(str(error)))
                context.runtime.in_slices(self.check_access())
            done()

        def renewed(principal: Principal) -> None:
            when_authorized(requester, lambda: take_up(principal))

        context.broker.renew(vhost.principal, token, requester.wait(renewed, refused))
