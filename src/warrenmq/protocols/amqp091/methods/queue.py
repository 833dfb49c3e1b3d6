"""Declaring, purging and deleting queues."""

from collections.abc import Callable
from typing import Final, final

from warrenmq.core.broker.replies.direct import REPLY_PREFIX
from warrenmq.core.catalog.checks import check_queue_access, check_queue_declare, with_queue_type
from warrenmq.core.catalog.commands.topology import DeleteQueue, deletion_as_placed
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import (
    AccessRefusedError,
    BrokerError,
    NotFoundError,
    OutcomeUnknownError,
    PreconditionFailedError,
    ResourceLockedError,
)
from warrenmq.core.forwarding.proxy.deletion import ConditionalDeletion, leader_can_delete
from warrenmq.core.members.commands import Barrier
from warrenmq.core.message.scan import DIRECT_REPLY_TO
from warrenmq.core.message.tables import find_field
from warrenmq.core.queues.control import QueueStatus, check_deletable
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, long, short_string
from warrenmq.protocols.amqp091.methods.exchange import without_line_breaks

# How often a declaration looks whether the node of an exclusive queue has proved to be gone.
_OWNER_POLL_MS: Final = 100
_GENERATED_PREFIX: Final = "amq.gen-"


def declare(channel: Channel, arguments: Arguments) -> None:
    session = channel.session
    arguments.short()
    name = without_line_breaks(arguments.name())
    passive, durable, exclusive, auto_delete, nowait = arguments.flags(5)
    table = arguments.table()
    arguments.end()
    if name.encode() == DIRECT_REPLY_TO or name.encode().startswith(REPLY_PREFIX):
        _declare_reply_name(channel, name, nowait)
    elif passive:
        session.broker.queues.handle(session.open_queue(name)).inspect(
            channel.wait(lambda status: _declared(channel, name, status, nowait)), renew=True
        )
    elif name.startswith("amq."):
        raise AccessRefusedError(f"queue name '{name}' contains reserved prefix 'amq.*'")
    else:
        wanted = Queue(
            session.vhost,
            name or session.unique_name(_GENERATED_PREFIX),
            session.broker.queues.placer.new_id(),
            # An exclusive queue cannot outlive its connection, so it is never durable.
            durable=durable and not exclusive,
            auto_delete=auto_delete,
            owner=session.owner if exclusive else None,
            arguments=table,
        )
        session.check("configure", "queue", wanted.name)
        wanted = with_queue_type(session.broker.catalog, wanted)
        if wanted.kind.is_permanent and not name:
            raise PreconditionFailedError(
                f"Cannot declare a server-named queue for type rabbit_{wanted.kind.type}_queue"
            )
        _Declaration(channel, wanted, nowait).attempt()


@final
class _Declaration:
    """Starts over whenever the queue of that name turns out to have come or gone meanwhile."""

    def __init__(self, channel: Channel, wanted: Queue, nowait: bool) -> None:
        self._channel = channel
        self._session = channel.session
        self._broker = channel.session.broker
        self._wanted = wanted
        self._nowait = nowait
        self._has_waited_for_owner = False

    def attempt(self) -> None:
        broker, current = self._broker, self._current()
        if current is not None and broker.queues.is_abandoned(current):
            done = self._channel.wait(lambda _: self.attempt())
            broker.changes.submit(deletion_as_placed(broker.catalog, current), done)
            return
        try:
            existing = check_queue_declare(broker.catalog, self._wanted)
        except ResourceLockedError:
            # The client may be back from a node that was killed, which takes a moment to prove.
            if current and current.owner and broker.peers.may_end_soon(current.owner.node):
                again = self._channel.wait(lambda _: self.attempt())
                broker.runtime.call_later(_OWNER_POLL_MS, lambda: again(None))
                return
            # Its owner may just have gone, and be this very client. Then the deletion is already
            # on its way, so look again after it.
            if self._has_waited_for_owner or not broker.changes.is_current():
                raise
            self._has_waited_for_owner = True
            _after_pending_changes(self._channel, self.attempt)
            return
        if existing is None:
            self._create()
        else:
            self._inspect(existing)

    def _current(self) -> Queue | None:
        return self._broker.catalog.queues.get((self._wanted.vhost, self._wanted.name))

    def _create(self) -> None:
        session, wanted = self._session, self._wanted
        dead_letter_exchange = find_field(wanted.arguments, b"x-dead-letter-exchange")
        if dead_letter_exchange is not None:
            session.check("read", "queue", wanted.name)
            session.check("write", "exchange", dead_letter_exchange.text())
        command = self._broker.queues.placer.declare_queue(wanted)
        if wanted.owner is not None:
            session.exclusive_queues.add(wanted.id)
        self._broker.changes.submit(command, self._channel.wait(self._created, self._not_created))

    def _created(self, _: object) -> None:
        current = self._current()
        if current is None or current.id == self._wanted.id:
            _declared(self._channel, self._wanted.name, None, self._nowait)
        else:
            self._session.exclusive_queues.discard(self._wanted.id)
            self.attempt()

    def _not_created(self, error: BrokerError) -> None:
        if not isinstance(error, OutcomeUnknownError):
            self._session.exclusive_queues.discard(self._wanted.id)
        elif self._wanted.name.startswith(_GENERATED_PREFIX):
            # It may yet be made, under a name that nobody has been told.
            self._session.exclusive_queues.delete_now(self._wanted.id)
        raise error

    def _inspect(self, queue: Queue) -> None:
        def inspected(status: QueueStatus) -> None:
            _declared(self._channel, queue.name, status, self._nowait)

        def failed(error: BrokerError) -> None:
            if _exists(self._channel, queue) and not self._broker.queues.is_abandoned(queue):
                raise error
            self.attempt()

        self._broker.queues.handle(queue).inspect(self._channel.wait(inspected, failed), renew=True)


def _declare_reply_name(channel: Channel, name: str, nowait: bool) -> None:
    """Nothing is made: this is how a server asks whether its client is still there."""

    def answer(exists: bool) -> None:
        if not exists:
            raise NotFoundError(f"no {queue_name(channel.session.vhost, name)}")
        counts = long(0) + long(1)
        channel.reply(methods.QUEUE_DECLARE_OK, short_string(name.encode()) + counts, nowait)

    if name.encode() == DIRECT_REPLY_TO:
        answer(True)
    else:
        replies = channel.session.broker.replies
        replies.ask(channel.session.vhost, name.encode(), channel.wait(answer))


def _declared(channel: Channel, name: str, status: QueueStatus | None, nowait: bool) -> None:
    channel.last_queue = name
    channel.session.broker.statistics.count_declare()
    counts = long(status.ready) + long(status.consumers) if status else long(0) + long(0)
    channel.reply(methods.QUEUE_DECLARE_OK, short_string(name.encode()) + counts, nowait)


def purge(channel: Channel, arguments: Arguments) -> None:
    session = channel.session
    arguments.short()
    name, nowait = without_line_breaks(arguments.name()), arguments.flag()
    arguments.end()
    name = channel.queue_named(name)
    session.check("read", "queue", name)
    session.broker.queues.handle(session.open_queue(name)).purge(
        channel.wait(lambda count: channel.reply(methods.QUEUE_PURGE_OK, long(count), nowait))
    )


def delete(channel: Channel, arguments: Arguments) -> None:
    session, broker = channel.session, channel.session.broker
    arguments.short()
    name = without_line_breaks(arguments.name())
    if_unused, if_empty, nowait = arguments.flags(3)
    arguments.end()
    name = channel.queue_named(name)
    session.check("configure", "queue", name)
    if (session.vhost, name) in broker.catalog.queues or broker.changes.is_current():
        _delete(channel, name, if_unused, if_empty, nowait)
    else:
        # A node that is cut off cannot know that the queue does not exist.
        _after_pending_changes(channel, lambda: _delete(channel, name, if_unused, if_empty, nowait))


def _delete(channel: Channel, name: str, if_unused: bool, if_empty: bool, nowait: bool) -> None:
    session, broker = channel.session, channel.session.broker
    found = broker.catalog.queues.get((session.vhost, name))
    if found is None:
        channel.reply(methods.QUEUE_DELETE_OK, long(0), nowait)
        return
    queue = found
    check_queue_access(queue, session.owner)

    def deleted(messages: int) -> None:
        channel.reply(methods.QUEUE_DELETE_OK, long(messages), nowait)

    def submit(messages: int) -> None:
        broker.changes.submit(DeleteQueue(queue.id), channel.wait(lambda _: deleted(messages)))

    def inspected(status: QueueStatus) -> None:
        check_deletable(queue, status, if_empty, if_unused)
        submit(status.ready)

    def failed(error: BrokerError) -> None:
        if _exists(channel, queue) and not broker.queues.is_abandoned(queue):
            raise error
        submit(0)

    if (if_empty or if_unused) and leader_can_delete(broker.catalog, queue):
        leader = broker.queues.handle_of_part(queue)
        deletion = ConditionalDeletion(
            session.runtime, broker.catalog, broker.changes, leader, if_empty, if_unused
        )
        deletion.start(channel.wait(deleted, failed))
    else:
        broker.queues.handle(queue).inspect(channel.wait(inspected, failed))


def _after_pending_changes(channel: Channel, then: Callable[[], None]) -> None:
    """Send a change that does nothing: by its answer, the earlier ones have been applied here."""
    channel.session.broker.changes.submit(Barrier(), channel.wait(lambda _: then()))


def _exists(channel: Channel, queue: Queue) -> bool:
    return queue.id in channel.session.broker.catalog.queues_by_id
