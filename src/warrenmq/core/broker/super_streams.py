"""Super streams: a direct exchange, and the streams that are bound to it in order.

Clients choose the partition themselves, and publish straight to that stream.
"""

# Interpreted: it is on no message's path.

from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Final

from warrenmq.core.broker.requester import Requester, pass_on, when_authorized
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog.checks import require_exchange
from warrenmq.core.catalog.errors import NoSuchQueueError
from warrenmq.core.catalog.kinds import STREAM
from warrenmq.core.catalog.records import Binding, Exchange, Queue
from warrenmq.core.errors import AlreadyExistsError, BrokerError, PreconditionFailedError
from warrenmq.core.message.message import NAME_MAX_BYTES, check_routing_key
from warrenmq.core.message.tables import decode_table, encode_table

# Each takes two changes of the catalog.
SUPER_STREAM_PARTITIONS_MAX: Final = 1_000

_ORDER: Final = "x-stream-partition-order"
_TEXT_ARGUMENTS: Final = ("max-age", "queue-leader-locator")
_NUMBER_ARGUMENTS: Final = (
    "max-length-bytes",
    "stream-max-segment-size-bytes",
    "stream-filter-size-bytes",
    "initial-cluster-size",
)
_NO_PROPERTIES: Final = bytes(2)

_Step = Callable[[Requester, Callable[[Any], None]], None]
_Steps = Generator[_Step, Any, None]
_Done = Callable[[BrokerError | None], None]


def checked_name(name: str) -> str:
    """As in RabbitMQ, line breaks are dropped."""
    name = name.replace("\n", "").replace("\r", "")
    if not name or name.startswith("amq.") or len(name.encode()) > NAME_MAX_BYTES:
        raise PreconditionFailedError(
            f"a stream's name has 1 to {NAME_MAX_BYTES} bytes, and does not begin with 'amq.'"
        )
    return name


def stream_arguments(given: Mapping[str, str]) -> bytes:
    """A queue's arguments, from the stream protocol's. As in RabbitMQ, others are passed over."""
    table: dict[str, object] = {"x-queue-type": "stream"}
    for key, value in given.items():
        if key in _TEXT_ARGUMENTS:
            table[f"x-{key}"] = value
        elif key in _NUMBER_ARGUMENTS:
            if not (value.isascii() and value.isdigit() and len(value) < 19):
                raise PreconditionFailedError(f"{key} must be a whole number")
            table[f"x-{key}"] = int(value)
    return encode_table(table)


def find_stream(session: VhostSession, name: str) -> Queue:
    queue = session.broker.catalog.queues.get((session.vhost, name))
    if queue is None or queue.kind is not STREAM:
        raise NoSuchQueueError(f"no stream '{name}' in vhost '{session.vhost}'")
    return queue


def partitions_of(session: VhostSession, name: str) -> list[str]:
    catalog = session.broker.catalog
    require_exchange(catalog, session.vhost, name)
    ordered = [
        (order < 0, order, binding.destination)
        for binding in catalog.bindings_from(session.vhost, name)
        if binding.to_queue and catalog.queues[session.vhost, binding.destination].kind is STREAM
        for order in [_order_of(binding)]
    ]
    return [partition for *_, partition in sorted(ordered)]


def partition_index(session: VhostSession, name: str, stream: str) -> int:
    """-1 if it is no partition of that. Without an order, the number that ends its name counts."""
    for binding in session.broker.catalog.bindings_to(session.vhost, stream, to_queue=True):
        if binding.source == name:
            order = _order_of(binding)
            return order if order >= 0 else _as_index(stream.rpartition("-")[2])
    return -1


def route(session: VhostSession, name: str, key: str) -> list[str]:
    require_exchange(session.broker.catalog, session.vhost, name)
    check_routing_key(key.encode())
    queues = session.broker.router.route(session.vhost, name, [key.encode()], _NO_PROPERTIES)
    return sorted(queue.name for queue in queues if queue.kind is STREAM)


def create(
    session: VhostSession,
    name: str,
    partitions: list[str],
    keys: list[str],
    arguments: Mapping[str, str],
    done: _Done,
) -> None:
    """If a step fails, those before it are undone."""
    session = _lasting(session)
    _StepRunner(session, _create(session, name, partitions, keys, arguments), done).resume(None)


def delete(session: VhostSession, name: str, done: _Done) -> None:
    session = _lasting(session)
    _StepRunner(session, _delete(session, name), done).resume(None)


def _lasting(session: VhostSession) -> VhostSession:
    """A job goes on when its client has gone, as half a super stream is of use to nobody."""
    return VhostSession(session.broker, session.principal, session.vhost, actor=session.actor)


def _order_of(binding: Binding) -> int:
    return _as_index(str(decode_table(binding.arguments).get(_ORDER)))


def _as_index(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else -1


def _create(
    session: VhostSession,
    name: str,
    partitions: list[str],
    keys: list[str],
    arguments: Mapping[str, str],
) -> _Steps:
    if not 0 < len(partitions) <= SUPER_STREAM_PARTITIONS_MAX:
        raise PreconditionFailedError(
            f"a super stream has 1 to {SUPER_STREAM_PARTITIONS_MAX} partitions"
        )
    name, partitions = checked_name(name), [checked_name(each) for each in partitions]
    if not len(keys) == len(partitions) == len(set(partitions)):
        raise PreconditionFailedError("each partition needs its own name, and one binding key")
    for key in keys:
        check_routing_key(key.encode())
    table = stream_arguments({"queue-leader-locator": "balanced", **arguments})
    yield from _check_permissions(session, name, partitions)
    _check_room(session, name, partitions)
    created = []
    try:
        # Another client may be making the same one, so what has appeared since is taken as it is.
        for partition in partitions:
            if (yield partial(session.declare_queue, partition, True, False, table)).is_new:
                created.append(partition)
        marked = encode_table({"x-super-stream": True})
        exchange = Exchange(session.vhost, name, "direct", arguments=marked)
        yield partial(session.declare_exchange, exchange)
    except BrokerError:
        yield from _delete_streams(session, created)
        raise
    try:
        for order, (partition, key) in enumerate(zip(partitions, keys, strict=True)):
            table = encode_table({_ORDER: order})
            binding = Binding(session.vhost, name, partition, True, key.encode(), table)
            yield partial(session.bind, binding)
    except BrokerError:
        with suppress(BrokerError):
            yield partial(session.delete_exchange, name, False)
        yield from _delete_streams(session, created)
        raise


def _check_room(session: VhostSession, name: str, partitions: list[str]) -> None:
    catalog, vhost = session.broker.catalog, session.vhost
    if (vhost, name) in catalog.exchanges:
        raise AlreadyExistsError(f"there is already an exchange named '{name}'")
    queues = catalog.queues_in(vhost)
    for partition in partitions:
        if partition in queues:
            raise AlreadyExistsError(f"there is already a queue named '{partition}'")
    limit = catalog.vhosts[vhost].max_queues if vhost in catalog.vhosts else None
    if limit is not None and 0 <= limit < len(queues) + len(partitions):
        raise PreconditionFailedError(f"queue limit in vhost '{vhost}' ({limit}) is reached")


def _delete(session: VhostSession, name: str) -> _Steps:
    yield from _check_permissions(session, name, [])
    partitions = list(dict.fromkeys(partitions_of(session, name)))
    yield from _check_permissions(session, name, partitions)
    # Refuses the exchanges that are the broker's own, before any stream has gone.
    checked_name(name)
    # The exchange goes last, so that a deletion which is cut short can be repeated.
    for partition in partitions:
        yield partial(session.delete_queue, partition, False, False)
    yield partial(session.delete_exchange, name, False)


def _delete_streams(session: VhostSession, names: list[str]) -> _Steps:
    with suppress(BrokerError):
        for name in names:
            yield partial(session.delete_queue, name, False, False)


def _check_permissions(session: VhostSession, name: str, partitions: list[str]) -> _Steps:
    def check(kind: str, subject: str, _: Requester, done: Callable[[None], None]) -> None:
        session.check("configure", kind, subject)
        session.check("read" if kind == "exchange" else "write", kind, subject)
        done(None)

    yield partial(check, "exchange", name)
    for partition in partitions:
        yield partial(check, "queue", partition)


class _StepRunner:
    """The `Requester` of each step in turn. It sends the step's result or error back into them."""

    def __init__(self, session: VhostSession, steps: _Steps, done: _Done) -> None:
        self._runtime = session.broker.runtime.scope("a change of a super stream", self._contain)
        self._steps = steps
        self._done = done

    def resume(self, result: object) -> None:
        self._runtime.defer(lambda: self._advance(result))

    def wait(
        self, then: Callable[[Any], None], on_error: Callable[[BrokerError], None] | None = None
    ) -> Callable[[Any], None]:
        def answered(answer: object) -> None:
            self._runtime.run(lambda: self._attempt(lambda: pass_on(answer, then, on_error)))

        return answered

    def _advance(self, result: object) -> None:
        steps = self._steps
        try:
            step = steps.throw(result) if isinstance(result, BrokerError) else steps.send(result)
        except StopIteration:
            self._done(None)
        except BrokerError as error:
            self._done(error)
        else:
            self._attempt(lambda: when_authorized(self, lambda: step(self, self.resume)))

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except BrokerError as error:
            self.resume(error)

    def _contain(self, _: Exception) -> None:
        self._runtime.close()
        self._done(BrokerError("see the broker's log"))
