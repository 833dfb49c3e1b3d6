"""An end in this cluster, which does through a `VhostSession` what a client would."""

# Interpreted: `queues` has the path of a message.

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Final, TypeVar

from warrenmq.bridges.ends.base import ConsumerTerms, End, MissingError
from warrenmq.bridges.ends.queues import LocalSink, LocalSource
from warrenmq.bridges.pump import MessageSink, MessageSource
from warrenmq.bridges.uris import BridgeUri
from warrenmq.client.errors import ClientError, RefusedError
from warrenmq.client.local import authorized, perform
from warrenmq.client.requests import QueueDepth
from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.principal import Principal
from warrenmq.core.broker.queue_requests import DeclaredQueue
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.kinds import STREAM
from warrenmq.core.catalog.records import Binding, Exchange
from warrenmq.core.errors import BrokerError, NotFoundError
from warrenmq.core.message.tables import decode_fields
from warrenmq.core.queues.control import ConsumerOptions

_Result = TypeVar("_Result")

_CLOSE_SECONDS: Final = 2.0


async def open_local(broker: Broker, uri: BridgeUri, principal: Principal, name: str) -> "LocalEnd":
    end = LocalEnd(broker, uri, principal, name)
    try:
        await end.enter()
    except BaseException:
        end.abort()
        raise
    return end


class LocalEnd(End):
    """It counts as a connection with one channel, for the limits of its user and its vhost."""

    def __init__(self, broker: Broker, uri: BridgeUri, principal: Principal, name: str) -> None:
        super().__init__(uri)
        cluster = broker.catalog.cluster
        self.server_properties = {"cluster_name": cluster.name if cluster else ""}
        self._runtime = broker.runtime.scope(name, self._faulted)
        actor = Actor(principal.name, "bridge", connection=name)
        # A copy has routes of its own, which matters once the session is trusted.
        self._session = VhostSession(
            broker, replace(principal), uri.vhost, self._runtime, broker.new_connection(), actor
        )
        self._is_open = False
        self._traffic: Traffic | None = None
        self._source: LocalSource | None = None
        self._sink: LocalSink | None = None
        self._terms: ConsumerTerms | None = None

    async def enter(self) -> None:
        def open_session() -> None:
            self._session.open(self._refused)
            self._is_open = True
            self._traffic = self._session.open_channel()

        await self._ask(partial(authorized, open_session))

    async def close(self) -> None:
        source = self._source
        self.abort()
        if source is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await _answer_to(source.handle.sync)

    def abort(self) -> None:
        self.fail(ClientError(f"the session in {self.uri} is closed"))
        self._runtime.close()
        session, source, self._source = self._session, self._source, None
        if source is not None:
            source.close()
        if self._is_open:
            self._is_open = False
            if self._traffic is not None:
                session.close_channel(self._traffic)
            session.close()
            for _ in session.exclusive_queues.delete_all(Countdown(lambda _: None)):
                pass

    def fail(self, error: ClientError) -> None:
        super().fail(error)
        if self._sink is not None:
            self._sink.is_closed = True

    async def declare_queue(
        self,
        name: str,
        arguments: bytes = b"",
        *,
        durable: bool = True,
        exclusive: bool = False,
        auto_delete: bool = False,
    ) -> str:
        declare = partial(self._session.declare_queue, exclusive=exclusive)
        declared: DeclaredQueue = await self._request(
            declare, name, durable, auto_delete, arguments
        )
        return declared.name

    async def inspect_queue(self, name: str) -> QueueDepth:
        found: DeclaredQueue = await self._request(self._session.inspect_queue, name)
        return QueueDepth(found.ready, found.consumers)

    async def delete_queue(
        self, name: str, *, if_unused: bool = False, if_empty: bool = False
    ) -> None:
        await self._request(self._session.delete_queue, name, if_unused, if_empty)

    async def declare_exchange(
        self,
        name: str,
        kind: str,
        arguments: bytes = b"",
        *,
        durable: bool = True,
        auto_delete: bool = False,
        internal: bool = False,
    ) -> None:
        exchange = Exchange(self.uri.vhost, name, kind, durable, auto_delete, internal, arguments)
        await self._request(self._session.declare_exchange, exchange)

    async def inspect_exchange(self, name: str) -> None:
        await self._ask(partial(authorized, partial(self._session.find_exchange, name)))

    async def delete_exchange(self, name: str, *, if_unused: bool = False) -> None:
        await self._request(self._session.delete_exchange, name, if_unused)

    async def bind(
        self,
        source: str,
        destination: str,
        key: bytes,
        arguments: bytes = b"",
        *,
        to_queue: bool = True,
    ) -> None:
        binding = Binding(self.uri.vhost, source, destination, to_queue, key, arguments)
        await self._request(self._session.bind, binding)

    async def unbind(
        self,
        source: str,
        destination: str,
        key: bytes,
        arguments: bytes = b"",
        *,
        to_queue: bool = True,
    ) -> None:
        binding = Binding(self.uri.vhost, source, destination, to_queue, key, arguments)
        await self._request(self._session.unbind, binding)

    async def open_sink(
        self, wants_confirms: bool, address: bytes | None, trusted: bool
    ) -> MessageSink:
        assert self._traffic is not None
        self._session.is_trusted = trusted
        if address is not None:
            await self._ask(partial(authorized, partial(self._session.route_to, address)))
        if wants_confirms:
            self._traffic.start_confirms()
        self._sink = LocalSink(self._runtime, self._session, self._traffic, self._refused)
        return self._sink

    async def open_source(self, terms: ConsumerTerms) -> MessageSource:
        assert self._traffic is not None
        handle = await self._ask(partial(authorized, lambda: self._session.open_queue(terms.queue)))
        gone = ClientError(f"queue '{terms.queue}' in {self.uri} is deleted or unavailable")
        self._terms = terms
        self._source = LocalSource(
            self._runtime,
            self._session,
            handle,
            self._traffic,
            0 if terms.no_ack else terms.prefetch,
            lambda: self.fail(gone),
        )
        return self._source

    async def consume(self) -> None:
        source, terms = self._source, self._terms
        if source is None or terms is None:
            await self.lost()
        arguments = decode_fields(terms.arguments)
        priority = arguments.get("x-priority")
        if priority and source.handle.queue.kind is STREAM:
            # As for a client. A federated queue would miss all that came while it did not pull.
            raise RefusedError(f"'{terms.queue}' in {self.uri} is a stream, and takes no priority")
        options = ConsumerOptions(terms.tag, priority=priority.integer() if priority else 0)

        def subscribe(done: Callable[[BrokerError | None], None]) -> None:
            source.subscription = source.handle.subscribe_with(
                source.subscriber, options, arguments, done
            )

        async def start() -> None:
            if error := await _answer_to(subscribe):
                raise error

        await self._ask(start)
        source.grant()

    async def cancel(self) -> None:
        source = self._source
        if source is not None and source.subscription is not None:
            subscription, source.subscription = source.subscription, None
            await _answer_to(lambda done: subscription.cancel(lambda: done(None)))

    async def _request(self, method: Callable[..., None], *arguments: object) -> Any:
        return await self._ask(partial(perform, partial(method, *arguments)))

    async def _ask(self, request: Callable[[], Awaitable[_Result]]) -> _Result:
        if self.failure.done():
            await self.lost()
        try:
            return await request()
        except BrokerError as error:
            kind = MissingError if isinstance(error, NotFoundError) else RefusedError
            raise kind(str(error)) from None

    def _refused(self, error: BrokerError) -> None:
        self.fail(RefusedError(str(error)))

    def _faulted(self, _: Exception) -> None:
        self.fail(ClientError("an internal error, which the log has"))


def _answer_to(
    start: Callable[[Callable[[BrokerError | None], None]], None],
) -> asyncio.Future[BrokerError | None]:
    answer: asyncio.Future[BrokerError | None] = asyncio.get_running_loop().create_future()
    start(lambda result: None if answer.done() else answer.set_result(result))
    return answer
