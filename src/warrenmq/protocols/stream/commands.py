"""The commands of an open connection that ask about streams, or change which exist."""

# Interpreted: it is on no message's path.

from collections.abc import Callable, Iterator
from typing import Any, Final

from warrenmq.core.broker import super_streams
from warrenmq.core.broker.queue_requests import DeclaredQueue
from warrenmq.core.catalog.kinds import STREAM
from warrenmq.core.errors import AlreadyExistsError, BrokerError
from warrenmq.core.forwarding.streams.proxy import StreamProxy
from warrenmq.core.queues.control import StreamStats
from warrenmq.protocols.stream import codes
from warrenmq.protocols.stream.context import StreamContext
from warrenmq.protocols.stream.directory import StreamDirectory
from warrenmq.protocols.stream.fields import (
    CommandFields,
    array,
    long,
    long_long,
    short,
    string,
    strings,
)
from warrenmq.protocols.stream.request import CommandHandler, StreamRequest
from warrenmq.protocols.stream.settings import AdvertisedAddress
from warrenmq.protocols.stream.uses import StreamUses, check_reference, stream_failure

# The highest version of each command that a client may ask about.
_VERSIONS: Final = {
    **dict.fromkeys((codes.DECLARE_PUBLISHER, codes.QUERY_SEQUENCE, codes.DELETE_PUBLISHER), 1),
    **dict.fromkeys((codes.SUBSCRIBE, codes.CREDIT, codes.UNSUBSCRIBE), 1),
    **dict.fromkeys((codes.STORE_OFFSET, codes.QUERY_OFFSET, codes.CLOSE, codes.HEARTBEAT), 1),
    **dict.fromkeys((codes.CREATE, codes.DELETE, codes.METADATA, codes.STREAM_STATS), 1),
    **dict.fromkeys((codes.CREATE_SUPER_STREAM, codes.DELETE_SUPER_STREAM), 1),
    **dict.fromkeys((codes.ROUTE, codes.PARTITIONS), 1),
    codes.PUBLISH: 2,
}
_NO_LEADER: Final = 0xFFFF
_STREAMS_PER_STEP: Final = 64


class StreamCommands:
    def __init__(
        self, context: StreamContext, uses: StreamUses, directory: StreamDirectory, has_tls: bool
    ) -> None:
        self._context = context
        self._session = context.session
        self._uses = uses
        self._directory = directory
        self._has_tls = has_tls

    def handler_for(self, key: int) -> CommandHandler:
        uses = self._uses
        handlers: dict[int, CommandHandler] = {
            codes.DECLARE_PUBLISHER: uses.declare_publisher,
            codes.DELETE_PUBLISHER: uses.delete_publisher,
            codes.SUBSCRIBE: uses.subscribe,
            codes.UNSUBSCRIBE: uses.unsubscribe,
            codes.QUERY_SEQUENCE: self._query_sequence,
            codes.STORE_OFFSET: self._store_offset,
            codes.QUERY_OFFSET: self._query_offset,
            codes.STREAM_STATS: self._stats,
            codes.METADATA: self._metadata,
            codes.CREATE: self._create,
            codes.DELETE: self._delete,
            codes.CREATE_SUPER_STREAM: self._create_super_stream,
            codes.DELETE_SUPER_STREAM: self._delete_super_stream,
            codes.PARTITIONS: self._partitions,
            codes.ROUTE: self._route,
            codes.COMMAND_VERSIONS: self._exchange_versions,
        }
        if key not in handlers:
            raise codes.BadFrameError(f"unknown command {key:#06x}")
        return handlers[key]

    def _exchange_versions(self, request: StreamRequest, fields: CommandFields) -> None:
        for _ in range(fields.count()):
            key, _lowest, highest = fields.short(), fields.short(), fields.short()
            if key == codes.DELIVER:
                self._uses.subscriptions.sends_committed = highest >= 2
        ours = [short(key) + short(1) + short(top) for key, top in sorted(_VERSIONS.items())]
        request.succeed(array(ours))

    # What a stream keeps beside its messages.

    def _query_sequence(self, request: StreamRequest, fields: CommandFields) -> None:
        reference, stream = fields.string(), self._uses.open_stream("read", fields.string())
        stream.query_sequence(
            reference, _answer(request, stream, lambda last: request.succeed(long_long(last or 0)))
        )

    def _store_offset(self, request: StreamRequest, fields: CommandFields) -> None:
        reference, name, offset = fields.string(), fields.string(), fields.long_long()
        stream = self._uses.open_stream("read", name)
        check_reference(reference)
        stream.store_offset(reference, offset)
        if self._session.broker.alarm is not None:
            self._session.broker.offsets_in_alarm += 1
        if stream.congested:
            self._context.intake.wait_for(stream)
        request.succeed()

    def _query_offset(self, request: StreamRequest, fields: CommandFields) -> None:
        def found(offset: int | None) -> None:
            if offset is None:
                raise codes.CommandRefusedError(codes.NO_OFFSET, "no offset is stored")
            request.succeed(long_long(offset))

        reference, stream = fields.string(), self._uses.open_stream("read", fields.string())
        stream.query_offset(reference, _answer(request, stream, found))

    def _stats(self, request: StreamRequest, fields: CommandFields) -> None:
        def found(stats: StreamStats) -> None:
            # Nothing is shown that is not committed, so the last chunk is the committed one.
            figures = {
                "first_chunk_id": stats.first_offset,
                "committed_chunk_id": stats.committed_chunk_id,
                "last_chunk_id": stats.committed_chunk_id,
                "committed_offset": stats.committed_offset,
            }
            request.succeed(array([string(key) + long_long(n) for key, n in figures.items()]))

        stream = self._uses.open_stream("read", fields.string())
        stream.stats(_answer(request, stream, found))

    # Which streams there are, and where.

    def _metadata(self, request: StreamRequest, fields: CommandFields) -> None:
        names = list(dict.fromkeys(fields.strings()))
        steps = self._describe(request, names)
        if len(names) > _STREAMS_PER_STEP:
            self._context.runtime.in_slices(steps)
        else:
            list(steps)

    def _describe(self, request: StreamRequest, names: list[str]) -> Iterator[None]:
        numbers: dict[AdvertisedAddress, int] = {}
        described = []
        for count, name in enumerate(names, 1):
            described.append(string(name) + self._locate(name, numbers))
            if count % _STREAMS_PER_STEP == 0:
                yield
        nodes = [short(n) + string(host) + long(port) for (host, port), n in numbers.items()]
        request.respond(array(nodes) + array(described))

    def _locate(self, name: str, numbers: dict[AdvertisedAddress, int]) -> bytes:
        def refer_to(address: AdvertisedAddress | None) -> bytes:
            return short(numbers.setdefault(address, len(numbers)) if address else _NO_LEADER)

        queue = self._session.broker.catalog.queues.get((self._session.vhost, name))
        if queue is None or queue.kind is not STREAM:
            return short(codes.STREAM_DOES_NOT_EXIST) + refer_to(None) + array([])
        leader, replicas = self._directory.locate(queue, self._has_tls)
        code = codes.OK if leader or replicas else codes.STREAM_NOT_AVAILABLE
        return short(code) + refer_to(leader) + array([refer_to(each) for each in replicas])

    def _create(self, request: StreamRequest, fields: CommandFields) -> None:
        def declared(queue: DeclaredQueue) -> None:
            if not queue.is_new:
                raise AlreadyExistsError(f"the stream '{queue.name}' exists")
            request.succeed()

        name = super_streams.checked_name(fields.string())
        arguments = super_streams.stream_arguments(fields.pairs())
        self._session.declare_queue(name, True, False, arguments, request, declared)

    def _delete(self, request: StreamRequest, fields: CommandFields) -> None:
        name, session = fields.string(), self._session
        session.check("configure", "queue", name)
        super_streams.find_stream(session, name)
        session.delete_queue(name, False, False, request, lambda _: request.succeed())

    def _create_super_stream(self, request: StreamRequest, fields: CommandFields) -> None:
        name, partitions, keys = fields.string(), fields.strings(), fields.strings()
        done = request.wait(lambda _: request.succeed())
        super_streams.create(self._session, name, partitions, keys, fields.pairs(), done)

    def _delete_super_stream(self, request: StreamRequest, fields: CommandFields) -> None:
        done = request.wait(lambda _: request.succeed())
        super_streams.delete(self._session, fields.string(), done)

    def _partitions(self, request: StreamRequest, fields: CommandFields) -> None:
        request.succeed(strings(super_streams.partitions_of(self._session, fields.string())))

    def _route(self, request: StreamRequest, fields: CommandFields) -> None:
        key, name = fields.string(), fields.string()
        request.succeed(strings(super_streams.route(self._session, name, key)))


def _answer(
    request: StreamRequest, stream: StreamProxy, then: Callable[[Any], None]
) -> Callable[[Any], None]:
    def failed(error: BrokerError) -> None:
        raise stream_failure(stream, error)

    return request.wait(then, failed)
