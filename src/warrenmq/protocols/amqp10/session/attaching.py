"""Answers an attach: finds or makes what its address names, and starts the link."""

# Interpreted: no message comes this way.

from collections.abc import Callable
from typing import Any, Final

from warrenmq.core.broker.queue_requests import DeclaredQueue
from warrenmq.core.broker.replies.direct import REPLY_PREFIX
from warrenmq.core.broker.requester import pass_on, when_authorized
from warrenmq.core.catalog import checks
from warrenmq.core.catalog.kinds import STREAM
from warrenmq.core.catalog.records import Binding, Queue
from warrenmq.core.errors import BrokerError, PreconditionFailedError
from warrenmq.core.message.amqp10.fields import address_of_queue
from warrenmq.core.message.amqp10.values import kind_of, plain, symbols
from warrenmq.core.message.amqp10.writing import encode_value
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.protocols.amqp10.codec import addresses, answers, errors, frames
from warrenmq.protocols.amqp10.codec.addresses import NodeAddress
from warrenmq.protocols.amqp10.codec.errors import CONNECTION, LINK, SESSION, ConditionError
from warrenmq.protocols.amqp10.codec.performatives import AttachFrame, Terminus
from warrenmq.protocols.amqp10.filters.filter_set import STREAM_CAPABILITIES, read_filters
from warrenmq.protocols.amqp10.links.consuming import ConsumingLink
from warrenmq.protocols.amqp10.links.incoming import IncomingLink, LinkTarget
from warrenmq.protocols.amqp10.links.outgoing import ReplyLink
from warrenmq.protocols.amqp10.links.publishing import PublishingTarget, check_external
from warrenmq.protocols.amqp10.links.state import LinkState
from warrenmq.protocols.amqp10.management.node import TokenRenewal
from warrenmq.protocols.amqp10.management.pair import ManagementTarget, check_pair
from warrenmq.protocols.amqp10.management.requests import REQUEST_MAX_BYTES
from warrenmq.protocols.amqp10.session.session import Session

# A link's name and filters are kept, and shown in listings.
LINK_NAME_MAX_CHARACTERS: Final = 1024
FILTERS_MAX_BYTES: Final = 32 * 1024
_NO_LIMIT_FROM: Final = 2**62
# RabbitMQ's client for Python fails a deletion if it hears of the sender's end before the answer.
_DELETED_NOTICE_MS: Final = 250


class LinkOpening:
    """One attach, which may wait for the cluster. It is the `Requester` of its own steps."""

    def __init__(
        self,
        session: Session,
        attach: AttachFrame,
        renew_token: TokenRenewal,
        log: Callable[[str], None],
    ) -> None:
        self._session = session
        self._attach = attach
        self._renew_token = renew_token
        self._log = log
        self._context = session.context
        self._vhost = session.context.session
        self._transmitter = session.transmitter
        self._dynamic_queue_id = 0

    def start(self) -> None:
        handle, session = self._attach.handle, self._session
        if handle > session.handle_max:
            text = f"link handle value ({handle}) exceeds maximum link handle value"
            raise ConditionError(SESSION, errors.FRAMING_ERROR, f"{text} ({session.handle_max})")
        if handle in session.incoming or handle in session.outgoing:
            raise ConditionError(SESSION, errors.HANDLE_IN_USE, f"link handle {handle} is in use")
        if len(self._attach.name) > LINK_NAME_MAX_CHARACTERS:
            text = f"a link's name may be {LINK_NAME_MAX_CHARACTERS} characters at most"
            raise ConditionError(CONNECTION, errors.RESOURCE_LIMIT_EXCEEDED, text)
        session.detached.discard(handle)
        self._refusing_errors(lambda: when_authorized(self, self._open))

    def wait(
        self, then: Callable[[Any], None], on_error: Callable[[BrokerError], None] | None = None
    ) -> Callable[[Any], None]:
        def answered(answer: Any) -> None:
            self._refusing_errors(
                lambda: when_authorized(self, lambda: pass_on(answer, then, on_error))
            )

        return self._session.wait(answered, answered)

    def _refusing_errors(self, step: Callable[[], None]) -> None:
        try:
            step()
        except BrokerError as refusal:
            error = errors.as_protocol_error(refusal)
            if error.scope != LINK:
                raise
            if isinstance(refusal, PreconditionFailedError) and "queue limit" in str(error):
                error.condition = errors.RESOURCE_LIMIT_EXCEEDED
            self._log(f"refused link '{self._attach.name}': {error}")
            self._session.close_link(self._attach.handle, None)
            self._transmitter.send(answers.refusal(self._attach))
            self._session.send_detach(self._attach.handle, error)

    def _open(self) -> None:
        attach = self._attach
        if attach.is_coordinator:
            raise _unsupported("Transactions not supported")
        if attach.wants_recovery:
            raise _unsupported("Link recovery not supported")
        if attach.receive_mode == frames.SETTLES_SECOND and attach.send_mode != frames.SETTLED:
            raise _unsupported("rcv-settle-mode second not supported")
        if attach.source is not None and (unknown := answers.unknown_outcomes(attach.source)):
            raise _unsupported(f"Outcomes not supported: {unknown}")
        terminus = attach.source if attach.is_receiver else attach.target
        if terminus is None:
            raise _invalid("source_required" if attach.is_receiver else "target_required")
        if terminus.address == addresses.MANAGEMENT:
            self._open_management()
        elif terminus.is_dynamic:
            self._open_dynamic(terminus)
        elif attach.is_receiver:
            self._open_source(terminus)
        else:
            self._open_target(terminus)

    def _state(self, address: str | None, send_mode: int, message_max: int) -> LinkState:
        session = self._session
        state = LinkState(
            self._attach.name,
            self._attach.handle,
            address,
            send_mode,
            message_max if message_max < _NO_LIMIT_FROM else 0,
            lambda error: session.fail(error, state),
        )
        state.dynamic_queue_id = self._dynamic_queue_id
        return state

    def _open_management(self) -> None:
        attach = self._attach
        check_pair(self._session, attach)
        if attach.is_receiver:
            self._start_replies(addresses.MANAGEMENT)
            self._transmitter.send(answers.as_sender(attach, attach.fields.values[5], echoes=True))
        else:
            target = ManagementTarget(self._session, self._renew_token)
            self._start_incoming(addresses.MANAGEMENT, target, attach.fields.values[6])

    def _open_dynamic(self, terminus: Terminus) -> None:
        attach = self._attach
        is_volatile = (
            attach.is_receiver
            and attach.send_mode == frames.SETTLED
            and answers.VOLATILE_QUEUE in terminus.capabilities
            and terminus.ends_with_link
            and not terminus.is_durable
        )
        is_temporary = answers.TEMPORARY_QUEUE in terminus.capabilities
        if terminus.address is not None or not (is_volatile or is_temporary):
            raise _unsupported(
                f"Dynamic {'source' if attach.is_receiver else 'target'} not supported: it needs "
                f"no address, and the capability '{answers.TEMPORARY_QUEUE}'"
            )
        if is_volatile:
            self._open_direct_replies()
            return
        if not attach.is_receiver:
            self._vhost.check("write", "exchange", "")
        self._vhost.declare_queue("", False, False, b"", self, self._made_dynamic, exclusive=True)

    def _made_dynamic(self, declared: DeclaredQueue) -> None:
        queue = self._vhost.find_queue(declared.name)
        address = address_of_queue(queue.name.encode())
        self._dynamic_queue_id = queue.id
        terminus = answers.dynamic_terminus(self._attach, address, answers.TEMPORARY_QUEUE)
        if self._attach.is_receiver:
            when_authorized(self, lambda: self._subscribe(queue.name, address, terminus))
        else:
            self._publish_to(NodeAddress("", queue.name, queue.name), address, terminus)

    def _open_direct_replies(self) -> None:
        replies, vhost = self._context.broker.replies, self._vhost.vhost
        self._vhost.check("read", "queue", REPLY_PREFIX.decode())
        link = self._start_replies("")
        name = replies.open(vhost, link.take_reply)
        link.on_close = lambda: replies.close(vhost, name)
        address = link.state.address = address_of_queue(name)
        source = answers.dynamic_terminus(self._attach, address, answers.VOLATILE_QUEUE)
        self._transmitter.send(answers.as_sender(self._attach, source))

    def _start_replies(self, address: str) -> ReplyLink:
        state = self._state(address, frames.SETTLED, self._attach.message_max)
        link = self._session.outgoing[state.handle] = ReplyLink(state, self._transmitter)
        return link

    # Links that publish.

    def _open_target(self, target: Terminus) -> None:
        address, given = target.address, self._attach.fields.values[6]
        if address is None:
            anonymous = PublishingTarget(
                self._transmitter, self._session.new_producer(), self._session, None, None, 0
            )
            self._start_incoming(None, anonymous, given)
            return
        destination = _destination_of(address)
        self._ensure_queue(
            destination, target, lambda: self._publish_to(destination, address, given)
        )

    def _publish_to(self, destination: NodeAddress, address: str, terminus: object) -> None:
        session, queue = self._session, self._queue_of(destination)
        check_external(self._vhost, destination.exchange)
        target = PublishingTarget(
            self._transmitter,
            session.new_producer(),
            session,
            destination.exchange,
            destination.key,
            queue.id if queue else 0,
        )
        link = self._start_incoming(address, target, terminus)
        if queue is not None:
            error = ConditionError(LINK, errors.RESOURCE_DELETED, f"'{address}' is deleted")
            runtime = self._context.runtime

            def detach_soon() -> None:
                runtime.call_later(_DELETED_NOTICE_MS, lambda: link.state.fail(error))

            self._context.service.watch_queue(queue.id, link, detach_soon)

    def _queue_of(self, destination: NodeAddress) -> Queue | None:
        name = destination.queue
        if name is None or name.encode().startswith(REPLY_PREFIX):
            return None
        return checks.require_queue(self._context.broker.catalog, self._vhost.vhost, name)

    def _start_incoming(
        self, address: str | None, target: LinkTarget, terminus: object
    ) -> IncomingLink:
        attach, is_management = self._attach, address == addresses.MANAGEMENT
        limit = self._context.broker.settings.max_message_size
        state = self._state(
            address, attach.send_mode, min(limit, REQUEST_MAX_BYTES) if is_management else limit
        )
        state.delivery_count = attach.delivery_count
        link = self._session.incoming[state.handle] = IncomingLink(state, self._transmitter, target)
        self._transmitter.send(
            answers.as_receiver(attach, terminus, state.message_max, echoes=is_management)
        )
        link.start()
        return link

    # Links that consume.

    def _open_source(self, source: Terminus) -> None:
        address = source.address
        if address is None or address.startswith("/exchanges/"):
            raise _invalid(f"bad_address {address!r}")
        destination = _destination_of(address)
        answer = answers.static_source(source)
        name = destination.queue
        if name is not None:
            self._ensure_queue(destination, source, lambda: self._subscribe(name, address, answer))
            return
        if not destination.exchange:
            raise _invalid(f"bad_address {address!r}")
        key = (destination.key or "").encode()

        def declared(queue: DeclaredQueue) -> None:
            def bound(_: bool) -> None:
                when_authorized(self, lambda: self._subscribe(queue.name, address, answer))

            self._dynamic_queue_id = self._vhost.find_queue(queue.name).id
            binding = Binding(self._vhost.vhost, destination.exchange, queue.name, True, key)
            when_authorized(self, lambda: self._vhost.bind(binding, self, bound))

        self._vhost.find_exchange(destination.exchange)
        # Nobody is told its name, so it need not outlast the link as RabbitMQ's does.
        self._vhost.declare_queue("", False, False, b"", self, declared, exclusive=True)

    def _ensure_queue(
        self, destination: NodeAddress, terminus: Terminus, then: Callable[[], None]
    ) -> None:
        name, vhost = destination.queue or "", self._vhost
        if destination.declares:
            vhost.check("configure", "queue", name)
        if not destination.declares or (vhost.vhost, name) in self._context.broker.catalog.queues:
            then()
            return
        vhost.declare_queue(
            name, terminus.is_durable, False, b"", self, lambda _: when_authorized(self, then)
        )

    def _subscribe(self, name: str, address: str, source: list[object]) -> None:
        attach, session = self._attach, self._session
        assert attach.source is not None
        checks.require_queue(self._context.broker.catalog, self._vhost.vhost, name)
        handle = self._vhost.open_queue(name)
        is_stream, is_settled = (
            handle.queue.kind is STREAM,
            attach.send_mode == frames.SETTLED,
        )
        wanted = attach.source.filters
        if wanted and len(encode_value(wanted)) > FILTERS_MAX_BYTES:
            text = f"a link's filters may be {FILTERS_MAX_BYTES} bytes at most"
            raise ConditionError(LINK, errors.RESOURCE_LIMIT_EXCEEDED, text)
        # Only a stream takes filters. The answer says so, by having none.
        filters = read_filters(
            wanted if wanted and is_stream else {}, self._context.runtime.clock.wall_ms
        )
        for problem in filters.problems[:1]:
            self._log(f"link '{attach.name}': {problem}")
        priority = attach.properties.get("rabbitmq:priority")
        options = ConsumerOptions(
            tag=self._vhost.unique_name("amq.ctag-"),
            priority=int(str(plain(priority))) if kind_of(priority) in ("int", "long") else 0,
            no_ack=is_settled,
        )
        mode = frames.SETTLED if is_settled else frames.UNSETTLED
        state = self._state(address, mode, attach.message_max)
        state.traffic = session.used.note(handle)
        state.keeps_outcomes = handle.queue.kind.counts_returns
        link = ConsumingLink(
            state, self._transmitter, handle, options, filters.condition(), filters.in_force
        )
        # Already, so that the end of the session cancels it.
        session.outgoing[attach.handle] = link

        def subscribed(_: object) -> None:
            answer = answers.with_filters(source, None if wanted is None else filters.in_force)
            offered = symbols(STREAM_CAPABILITIES) if is_stream else None
            self._transmitter.send(answers.as_sender(attach, answer, offered))
            link.start()

        answered: list[Callable[[Any], None]] = []
        # Later frames are held only once the arguments have passed, and so an answer will come.
        link.subscription = handle.subscribe_with(
            link, options, filters.arguments, lambda error: answered[0](error)
        )
        answered.append(self.wait(subscribed))


def _destination_of(address: str) -> NodeAddress:
    is_version_2 = addresses.is_version_2(address)
    found = (addresses.read_version_2 if is_version_2 else addresses.read_version_1)(address)
    if found is None:
        raise _invalid(f"bad_address {address!r}")
    return found


def _invalid(reason: str) -> ConditionError:
    return ConditionError(LINK, errors.INVALID_FIELD, f"Attach refused: {reason}")


def _unsupported(text: str) -> ConditionError:
    return ConditionError(LINK, errors.NOT_IMPLEMENTED, text)
