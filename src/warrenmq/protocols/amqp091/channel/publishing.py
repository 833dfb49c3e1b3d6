"""The path of a published message, from its frames to its queues."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.producer import DIRECT_QUEUES_MAX, Fanout
from warrenmq.core.broker.replies.direct import REPLY_PREFIX
from warrenmq.core.broker.routes import Route
from warrenmq.core.broker.throttle import FANNING_OUT
from warrenmq.core.broker.used_queues import UsedQueues
from warrenmq.core.broker.work import QUEUE_COST, ChannelWork
from warrenmq.core.catalog.checks import require_exchange
from warrenmq.core.catalog.wording import exchange_name
from warrenmq.core.errors import AccessRefusedError, PreconditionFailedError
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.message import Message
from warrenmq.core.message.scan import copy_keys, string_at, with_string, without_bcc
from warrenmq.core.message.tables import decode_text
from warrenmq.core.routing.history import blind_copy_history
from warrenmq.protocols.amqp091.channel.confirms import Confirms
from warrenmq.protocols.amqp091.channel.consumers import Consumers
from warrenmq.protocols.amqp091.channel.transactions import (
    ChannelTransaction,
    Commit,
    PendingPublish,
)
from warrenmq.protocols.amqp091.codec.arguments import decode_name, short, short_string
from warrenmq.protocols.amqp091.codec.methods import BASIC_RETURN
from warrenmq.protocols.amqp091.codec.replies import NO_ROUTE
from warrenmq.protocols.amqp091.connection.context import ConnectionContext

# A channel that has this much waiting to be handed over is not read until all of it has been.
FANOUT_COST_MAX: Final = 256 * 1024
FANOUT_MAX_BYTES: Final = 1024 * 1024

_NO_ROUTE_ARGUMENTS: Final = short(NO_ROUTE.code) + short_string(NO_ROUTE.name.encode())
# One read may address thousands of queues, and each costs far more than a message.
BATCHES_PER_TURN: Final = 256


@final
class Publishing:
    def __init__(
        self,
        session: ConnectionContext,
        channel: i64,
        consumers: Consumers,
        used: UsedQueues,
        work: ChannelWork,
    ) -> None:
        self._work = work
        self._session = session
        self._channel = channel
        self._consumers = consumers
        self._used = used
        self._traffic = consumers.traffic
        self._routes = session.routes
        self._scan = session.broker.scan
        self._fanout: Fanout | None = None
        self._fanout_cost: i64 = 0
        self._fanout_weight: i64 = 0
        self._batches: i64 = 0
        # At most one of these is set.
        self.confirms: Confirms | None = None
        self.transaction: ChannelTransaction | None = None

    def publish(self, address: bytes, mandatory: bool, properties: bytes, body: bytes) -> None:
        """`address` is the exchange and the routing key, as two well-formed short strings."""
        route = self._routes.get(address)
        if route is None:
            route = self._resolve(address)
        scan = self._scan
        scan.read(properties)
        self._traffic.publish += 1
        route.traffic.publish_in += 1
        if route.is_fixed and route.handles and scan.is_ordinary() and self.transaction is None:
            message = Message(
                route.address, properties, body, scan.persistent, scan.priority, scan.ttl_ms
            )
            route.traffic.publish_out += len(route.handles)
            self._enqueue(message, route.handles)
            return
        publish = self._prepare(route, mandatory, properties, body)
        route.traffic.publish_out += len(publish.handles)
        if self.transaction is not None:
            self._session.intake.add_uncommitted(publish.message.weight)
            self.transaction.add(publish)
            return
        accepted = self._send_beside_queues(publish)
        if publish.handles:
            self._enqueue(publish.message, publish.handles)
        elif self.confirms is not None:
            self.confirms.confirm(self.confirms.issue(0), accepted)

    def commit(self, transaction: ChannelTransaction, countdown: Countdown) -> Iterator[int]:
        commit, intake = Commit(countdown), self._session.intake
        publishes = transaction.publishes
        publishes.reverse()
        previous: list[QueueHandle] = []
        while publishes:
            publish = publishes.pop()
            if not self._send_beside_queues(publish):
                countdown.expect()
                commit.confirm(1, False)
            is_batched = publish.handles is previous and len(previous) <= DIRECT_QUEUES_MAX
            previous = publish.handles
            for handle in previous:
                countdown.expect()
                self._hand_over(handle, publish.message, commit, 1)
                yield 1 if is_batched else QUEUE_COST
            intake.note_commit_progress(publish.message.weight)
            yield 1 + publish.message.weight // 1024
        intake.end_transaction(transaction.weight)

    def _enqueue(self, message: Message, handles: list[QueueHandle]) -> None:
        confirms = self.confirms
        if len(handles) > DIRECT_QUEUES_MAX or self._work.pending != 0:
            self._fan_out(message, handles, 0 if confirms is None else confirms.issue(len(handles)))
        elif confirms is None:
            for handle in handles:
                self._hand_over(handle, message, _NOBODY, 0)
        else:
            tag = confirms.issue(len(handles))
            for handle in handles:
                self._hand_over(handle, message, confirms, tag)

    def _fan_out(self, message: Message, handles: list[QueueHandle], tag: i64) -> None:
        fanout = self._fanout
        if fanout is None or not fanout.takes(handles):
            is_first = fanout is None
            fanout = self._fanout = Fanout(handles, self.confirms or _NOBODY)
            self._work.run_soon(fanout.steps(self._session, self._used))
            if is_first:
                self._work.when_done(self._fanned_out)
        self._fanout_cost += fanout.add(message, handles, tag)
        self._fanout_weight += message.weight
        if self._fanout_cost > FANOUT_COST_MAX or self._fanout_weight > FANOUT_MAX_BYTES:
            self._session.throttle.hold(FANNING_OUT)

    def _fanned_out(self, _: None) -> None:
        if self._fanout_cost > FANOUT_COST_MAX or self._fanout_weight > FANOUT_MAX_BYTES:
            self._session.throttle.release(FANNING_OUT)
        self._fanout = None
        self._fanout_cost = self._fanout_weight = 0

    def _hand_over(
        self, handle: QueueHandle, message: Message, publisher: Publisher, tag: i64
    ) -> None:
        self._used.note(handle).publish += 1
        if handle.is_idle():
            self._batches += 1
            if self._batches % BATCHES_PER_TURN == 0:
                self._session.throttle.skip_turn()
        handle.publish(message, publisher, tag)
        if handle.congested:
            self._session.wait_for(handle)

    def _resolve(self, address: bytes) -> Route:
        session = self._session
        key_at = address[0] + 1
        exchange, key = decode_name(address[1:key_at]), address[key_at + 1 :]
        session.check("write", "exchange", exchange)
        if exchange:
            if require_exchange(session.broker.catalog, session.vhost, exchange).internal:
                subject = exchange_name(session.vhost, exchange)
                raise AccessRefusedError(f"cannot publish to internal {subject}")
            session.check_topic("write", exchange, key)
        traffic = session.broker.statistics.of_exchange(session.vhost, exchange)
        route = Route(address, exchange, key, traffic)
        session.broker.routes.remember(self._routes, route)
        return route

    def _prepare(
        self, route: Route, mandatory: bool, properties: bytes, body: bytes
    ) -> PendingPublish:
        """Does all that the ordinary message is spared."""
        scan = self._scan
        keys, history = [route.key], b""
        if scan.user_id_at != 0:
            self._check_user_id(decode_text(string_at(properties, scan.user_id_at)))
        # From the back to the front, so that each edit leaves the next one's position right.
        if scan.direct_reply_at != 0:
            if not self._consumers.reply_name:
                raise PreconditionFailedError("fast reply consumer does not exist")
            properties = with_string(properties, scan.direct_reply_at, self._consumers.reply_name)
        if scan.copies_at != 0:
            keys += self._permitted(route, copy_keys(properties, scan.copies_at, "CC"))
            blind_keys = self._permitted(route, copy_keys(properties, scan.copies_at, "BCC"))
            keys += blind_keys
            history = blind_copy_history(blind_keys)
            properties = without_bcc(properties, scan.copies_at)
        message = Message(
            route.address, properties, body, scan.persistent, scan.priority, scan.ttl_ms, history
        )
        replies: list[bytes] = []
        if not route.exchange:
            replies = [key for key in dict.fromkeys(keys) if key.startswith(REPLY_PREFIX)]
        handles = self._handles_for(route, keys, properties, cache=len(keys) == 1 and not replies)
        return PendingPublish(message, handles, replies, mandatory)

    def _permitted(self, route: Route, keys: list[bytes]) -> list[bytes]:
        # Or CC would be a way around topic permissions.
        for key in keys:
            self._session.check_topic("write", route.exchange, key)
        return keys

    def _handles_for(
        self, route: Route, keys: list[bytes], properties: bytes, cache: bool
    ) -> list[QueueHandle]:
        if cache and route.is_fixed:
            return route.handles
        broker = self._session.broker
        queues, by_key_alone = broker.router.resolve(
            self._session.vhost, route.exchange, keys, properties
        )
        handles = [broker.queues.handle(queue) for queue in queues]
        if cache and by_key_alone:
            broker.routes.fix(route, handles)
        return handles

    def _check_user_id(self, claimed: str) -> None:
        name = self._session.user
        if claimed == name:
            return
        user = self._session.broker.catalog.users.get(name)
        if user is None or "impersonator" not in user.tags:
            raise PreconditionFailedError(
                f"user_id property set to '{claimed}' but authenticated user was '{name}'"
            )

    def _send_beside_queues(self, publish: PendingPublish) -> bool:
        """Send the direct replies, or deal with a message that goes nowhere. False is a nack."""
        session, message = self._session, publish.message
        is_routed = bool(publish.handles)
        for name in publish.replies:
            is_routed |= session.broker.replies.send(session.vhost, name, message)
        if is_routed:
            return True
        if publish.mandatory and not self._consumers.is_closed:
            arguments = _NO_ROUTE_ARGUMENTS + message.address
            session.outbox.message(self._channel, BASIC_RETURN, arguments, message)
            self._traffic.return_unroutable += 1
        else:
            self._traffic.drop_unroutable += 1
        # A node that is cut off may not have heard of the binding that would have matched.
        return session.broker.changes.is_current()


@final
class _Nobody(Publisher):
    def confirm(self, tag: i64, accepted: bool) -> None:
        """Never called, as messages published without confirms have no tag."""


_NOBODY: Final = _Nobody()
