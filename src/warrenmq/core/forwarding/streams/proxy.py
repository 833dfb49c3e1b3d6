"""Client-side proxy for one stream. It follows the leader across failovers."""

from collections.abc import Callable
from typing import Any, final

from mypy_extensions import i64

from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import BrokerError, NotFoundError, UnsupportedError
from warrenmq.core.forwarding.control import Answer, Attached, Confirm, Detached, Inspect, Sync
from warrenmq.core.forwarding.proxy.attachment import Attachment, ProxyContext
from warrenmq.core.forwarding.proxy.consuming import Subscriber, Subscription
from warrenmq.core.forwarding.proxy.handle import Fetched, LeaderProxy
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.forwarding.streams.control import (
    EntryRun,
    LoadStream,
    SaveStream,
    StreamAnswer,
    StreamChunks,
    StreamExcerpt,
    StreamQuery,
    StreamSeek,
    StreamTracking,
)
from warrenmq.core.forwarding.streams.holdings import ChunkHoldings
from warrenmq.core.forwarding.streams.reader import ChunkSink, NodeReaders, StreamReader
from warrenmq.core.forwarding.streams.subscription import StreamSubscription
from warrenmq.core.forwarding.streams.writing import UnconfirmedChunks
from warrenmq.core.message.amqp10.encoder import MessageEncoder
from warrenmq.core.message.message import Message
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import Field, find_field
from warrenmq.core.queues.control import ConsumerOptions, QueueStatus, StreamStats
from warrenmq.core.streams.starts import StreamStart, start_from
from warrenmq.core.streams.store import StreamStore


@final
class _OpenRequest:
    def __init__(
        self, item: object, answered: Callable[[Any], None], failed: Callable[[BrokerError], None]
    ) -> None:
        self.item = item
        self.answered = answered
        self.failed = failed


@final
class StreamProxy(LeaderProxy):
    """Keeps each write and request until it is answered, and repeats it to the next leader."""

    def __init__(
        self, context: ProxyContext, store: StreamStore, holdings: ChunkHoldings, queue: Queue
    ) -> None:
        super().__init__(queue, context.runtime)
        self._context = context
        self._holdings = holdings
        self._name = queue_name(queue.vhost, queue.name)
        self.runtime = context.runtime.scope(f"the use of {title_of(queue)}", self._on_fault)
        self._attachment = Attachment(context, self.runtime, queue, self._flush, _nothing, list)
        self._readers = NodeReaders(context, self.runtime, store, queue.id, self._attachment)
        self._unconfirmed = UnconfirmedChunks(context.unconfirmed)
        self._requests: dict[int, _OpenRequest] = {}
        self._watchers: dict[int, Callable[[], None]] = {}
        self._is_unavailable = False
        self._encoder = MessageEncoder()
        # Neighbours mostly share their properties.
        self._last_properties = b""
        self._last_filter_value = b""

    @property
    def is_deleted(self) -> bool:
        return self.queue.id not in self._context.catalog.placements

    # As a stream.

    def append(
        self,
        entries: bytes,
        count: int,
        records: int,
        done: Callable[[bool], None],
        reference: str = "",
        ids: list[int] | None = None,
        filter_values: list[bytes] | None = None,
    ) -> None:
        """`entries` are well framed. `done` is told whether they are committed: see `EntryRun`."""
        run = EntryRun(
            entries, count, records, filter_values, reference, ids if reference else None
        )
        self._unconfirmed.batch_for(count, len(entries)).add_run(run, done)
        self._note_write()

    def store_offset(self, reference: str, offset: int) -> None:
        self._unconfirmed.batch_for(0, len(reference)).add_offset(reference, offset)
        self._note_write()

    def query_offset(
        self, reference: str, done: Callable[[int | BrokerError | None], None]
    ) -> None:
        self._query("offset", reference, lambda answer: done(answer.number), done)

    def query_sequence(
        self, reference: str, done: Callable[[int | BrokerError | None], None]
    ) -> None:
        self._query("sequence", reference, lambda answer: done(answer.number), done)

    def tracking(self, done: Callable[[StreamTracking | BrokerError], None]) -> None:
        self._query("tracking", "", lambda answer: done(answer.tracking), done)

    def stats(self, done: Callable[[StreamStats | BrokerError], None]) -> None:
        self._query("stats", "", lambda answer: done(answer.stats), done)

    def save(
        self, position: int, end: int, done: Callable[[StreamExcerpt | BrokerError], None]
    ) -> None:
        number = self._context.next_number()
        self._ask(number, SaveStream(number, position, end), lambda got: done(got.excerpt), done)

    def load(
        self,
        backup: int,
        position: int,
        data: bytes,
        done: Callable[[int | BrokerError | None], None],
    ) -> None:
        request = LoadStream(self._context.next_number(), backup, position, data)
        self._ask(request.request, request, lambda answer: done(answer.number), done)

    def watch(self, on_end: Callable[[], None]) -> Callable[[], None]:
        """For when it is deleted or unavailable. Returns the function that stops watching."""
        number = self._context.next_number()
        self._watchers[number] = on_end
        self._attachment.flush.request()

        def stop() -> None:
            self._watchers.pop(number, None)

        return stop

    def read(
        self, sink: ChunkSink, start: StreamStart, done: Callable[[BrokerError | None], None]
    ) -> StreamReader:
        """The reader starts with no credit."""
        reader = StreamReader(self._readers, self._context.next_number(), sink, start)
        self._start_reader(reader, start, done)
        return reader

    # As a queue.

    def publish(self, message: Message, publisher: Publisher, tag: i64) -> None:
        if message.properties != self._last_properties:
            field = find_field(headers_of(message.properties), b"x-stream-filter-value")
            self._last_properties = message.properties
            self._last_filter_value = field.data if field is not None and field.tag == "S" else b""
        entry = self._encoder.encode(message)
        batch = self._unconfirmed.batch_for(1, len(entry) + 4)
        batch.add_message(entry, self._last_filter_value, publisher, tag)
        self._note_write()

    def is_idle(self) -> bool:
        return not self._attachment.flush.is_pending

    def flag_as_repeat(self) -> None:
        """A stream's messages are never marked as redelivered."""

    def is_unavailable(self) -> bool:
        return self._is_unavailable

    def inspect(
        self, done: Callable[[QueueStatus | BrokerError], None], renew: bool = False
    ) -> None:
        number = self._context.next_number()
        self._ask(number, Inspect(number, False), lambda answer: done(answer.status), done)

    def get(self, done: Callable[[Fetched | BrokerError], None]) -> None:
        error = UnsupportedError(f"basic.get not supported by stream queues {self._name}")
        self.runtime.defer(lambda: done(error))

    def purge(self, done: Callable[[int | BrokerError], None]) -> None:
        error = UnsupportedError(f"queue.purge not supported by stream queues {self._name}")
        self.runtime.defer(lambda: done(error))

    def sync(self, done: Callable[[BrokerError | None], None]) -> None:
        number = self._context.next_number()
        self._ask(number, Sync(number), lambda _: done(None), done)

    def subscribe(
        self,
        subscriber: Subscriber,
        options: ConsumerOptions,
        done: Callable[[BrokerError | None], None],
    ) -> Subscription:
        return self.subscribe_with(subscriber, options, {}, done)

    def subscribe_with(
        self,
        subscriber: Subscriber,
        options: ConsumerOptions,
        arguments: dict[str, Field],
        done: Callable[[BrokerError | None], None],
    ) -> Subscription:
        start = start_from(self._name, arguments, self.runtime.clock.wall_ms())
        number = self._context.next_number()
        subscription = StreamSubscription(
            self._readers, self._holdings, number, self.queue, subscriber, start
        )
        self._start_reader(subscription.reader, start, done)
        return subscription

    # What the node tells it.

    def placement_changed(self, placement: Placement | None) -> None:
        attachment = self._attachment
        if placement is None or not attachment.session or placement.epoch != attachment.epoch:
            attachment.drop()
        self._readers.wake_waiting()

    def reach_changed(self, node: str) -> None:
        if node == self._attachment.leader or not self._attachment.session:
            self._attachment.drop()

    def receive(self, session: int, item: object) -> None:
        if session != self._attachment.session:
            return
        if isinstance(item, Confirm):
            self._unconfirmed.confirm(item.sequence)
            self._check_congestion(self._unconfirmed.weight())
        elif isinstance(item, StreamChunks):
            self._readers.fetched(item)
        elif isinstance(item, (Answer, StreamAnswer)):
            self._requests.pop(item.request).answered(item)
        elif isinstance(item, Attached):
            self._attached()
        elif isinstance(item, Detached):
            self._attachment.refused()
            if item.suspension:
                self._give_up(f"is suspended: {item.suspension}")

    def _note_write(self) -> None:
        if self._unconfirmed.is_full():
            self.congested = True
        self._attachment.flush.request()

    def _start_reader(
        self, reader: StreamReader, start: StreamStart, done: Callable[[BrokerError | None], None]
    ) -> None:
        def placed(answer: StreamAnswer) -> None:
            assert answer.cursor is not None
            reader.begin(answer.cursor)
            done(None)

        self._readers.by_id[reader.id] = reader
        self._ask(reader.id, StreamSeek(reader.id, start.kind, start.value), placed, done)

    def _query(
        self,
        subject: str,
        reference: str,
        answered: Callable[[Any], None],
        failed: Callable[[BrokerError], None],
    ) -> None:
        number = self._context.next_number()
        self._ask(number, StreamQuery(number, subject, reference), answered, failed)

    def _ask(
        self,
        number: int,
        item: object,
        answered: Callable[[Any], None],
        failed: Callable[[BrokerError], None],
    ) -> None:
        self._requests[number] = _OpenRequest(item, answered, failed)
        if self._attachment.attached:
            self._send_pending()
            self._attachment.send(item)
        else:
            self._attachment.flush.request()

    def _flush(self) -> None:
        attachment = self._attachment
        if attachment.attached:
            self._send_pending()
        elif not (
            self._unconfirmed.weight() or self._readers.by_id or self._requests or self._watchers
        ):
            attachment.stop_seeking()
        elif not attachment.seek():
            self._give_up()

    def _send_pending(self) -> None:
        for batch in self._unconfirmed.take_unsent():
            self._attachment.send(batch.write, batch.weight)
        self._readers.report()

    def _attached(self) -> None:
        self._attachment.accepted(0)
        self._is_unavailable = False
        self._unconfirmed.send_all_again()
        self._readers.attached()
        self._send_pending()
        for request in self._requests.values():
            self._attachment.send(request.item)

    def _on_fault(self, _error: Exception) -> None:
        self._attachment.drop()
        self._give_up("met an internal error on this node")

    def _give_up(self, trouble: str = "") -> None:
        placement = self._context.catalog.placements.get(self.queue.id)
        if placement is None:
            error = NotFoundError(f"no {self._name}")
        elif trouble:
            error = NotFoundError(f"{self._name} {trouble}")
        else:
            error = NotFoundError(
                f"home node '{placement.leader}' of durable {self._name} is down or inaccessible"
            )
        self._is_unavailable = placement is not None
        requests, self._requests = self._requests, {}
        watchers, self._watchers = self._watchers, {}
        readers = list(self._readers.by_id.values())
        for reader in readers:
            reader.close()
        self._unconfirmed.fail_all(placement is None)
        self._check_congestion(self._unconfirmed.weight())
        for reader in readers:
            if reader.is_started():
                reader.sink.ended()
        for request in requests.values():
            request.failed(error)
        for on_end in watchers.values():
            on_end()


def _nothing() -> None:
    pass
