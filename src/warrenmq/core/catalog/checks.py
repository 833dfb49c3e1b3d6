"""Validation of declarations, bindings and deletions.

The commands run these checks when they commit. A node runs them first on its own catalog, to
answer at once a request that is wrong or would change nothing.
"""

import re
from typing import Final, TypeVar

from msgspec.structs import replace

from warrenmq.core.catalog.arguments import (
    FEDERATION_UPSTREAM,
    PARTITIONS_MAX,
    PARTITIONS_MIN,
    Arguments,
    check_exchange_arguments,
    check_match_mode,
    check_queue_arguments,
    check_same_arguments,
    check_same_flag,
    inequivalent,
    parse_arguments,
)
from warrenmq.core.catalog.changed_arguments import arguments_to_repeat
from warrenmq.core.catalog.errors import NoSuchQueueError, NoSuchVhostError
from warrenmq.core.catalog.kinds import CLASSIC, QUORUM, QUORUM_PRIORITIES, STREAM
from warrenmq.core.catalog.levels import LEVEL_0_1, LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.catalog.parts import DELAYED, RECENT_HISTORY, routing_kind
from warrenmq.core.catalog.patterns import pcre_patterns
from warrenmq.core.catalog.records import (
    Binding,
    Exchange,
    Owner,
    Permission,
    Policy,
    Queue,
    TopicPermission,
    Vhost,
)
from warrenmq.core.catalog.state import Catalog, identity_of
from warrenmq.core.catalog.wording import erlang_binary, exchange_name, queue_name
from warrenmq.core.errors import (
    AccessRefusedError,
    NotFoundError,
    PreconditionFailedError,
    ResourceLockedError,
)
from warrenmq.core.message.tables import sort_table, to_field

_Matching = TypeVar("_Matching", Permission, TopicPermission, Policy)

# Each type of exchange, with the feature level that it needs.
EXCHANGE_KINDS: Final = {
    **dict.fromkeys(
        ("direct", "fanout", "topic", "headers", "x-consistent-hash", DELAYED), LEVEL_0_1
    ),
    **dict.fromkeys(("x-random", "x-local-random", "x-modulus-hash", RECENT_HISTORY), LEVEL_0_2),
    FEDERATION_UPSTREAM: LEVEL_0_2,
}
# What a redeclaration of such an exchange must repeat.
_DEFINING_ARGUMENTS: Final = {DELAYED: ("x-delayed-type",), FEDERATION_UPSTREAM: ("x-max-hops",)}
# All that is compared when a quorum queue may be redeclared as a classic one.
_ALWAYS_COMPARED: Final = (
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-single-active-consumer",
    "x-message-ttl",
    "x-partitions",
)


def require_vhost(catalog: Catalog, name: str) -> Vhost:
    vhost = catalog.vhosts.get(name)
    if vhost is None:
        raise NoSuchVhostError(f"Virtual host '{name}' does not exist")
    return vhost


def require_open_vhost(catalog: Catalog, name: str) -> Vhost:
    """For adding to it. One that is being deleted is still listed, but takes nothing new."""
    if catalog.is_being_deleted(name):
        raise NoSuchVhostError(f"Virtual host '{name}' is being deleted")
    return require_vhost(catalog, name)


def require_exchange(catalog: Catalog, vhost: str, name: str) -> Exchange:
    exchange = catalog.exchanges.get((vhost, name))
    if exchange is None:
        raise NotFoundError(f"no {exchange_name(vhost, name)}")
    return exchange


def require_queue(catalog: Catalog, vhost: str, name: str) -> Queue:
    queue = catalog.queues.get((vhost, name))
    if queue is None:
        raise NoSuchQueueError(f"no {queue_name(vhost, name)}")
    return queue


def with_checked_patterns(catalog: Catalog, record: _Matching) -> _Matching:
    """The record as it is stored, which says in what dialect each of its patterns is read."""
    old = catalog.find(identity_of(record))
    stored = (old.patterns, old.as_pcre) if isinstance(old, type(record)) else ((), ())
    return replace(record, as_pcre=pcre_patterns(record.patterns, catalog.level, *stored))


def check_not_default_exchange(name: str) -> None:
    if not name:
        raise AccessRefusedError("operation not permitted on the default exchange")


def check_exchange_declare(catalog: Catalog, exchange: Exchange) -> Exchange | None:
    """The equivalent exchange that exists already, or None if this one may be made."""
    if exchange.kind not in EXCHANGE_KINDS:
        raise PreconditionFailedError(f"unknown exchange type '{exchange.kind}'")
    check_not_default_exchange(exchange.name)
    require_open_vhost(catalog, exchange.vhost)
    subject = exchange_name(exchange.vhost, exchange.name)
    arguments = parse_arguments(exchange.arguments)
    current = catalog.exchanges.get((exchange.vhost, exchange.name))
    if current is None:
        if exchange.name.startswith("amq."):
            raise AccessRefusedError(
                f"exchange name '{exchange.name}' contains reserved prefix 'amq.*'"
            )
        kind = routing_kind(exchange)
        if exchange.kind == DELAYED:
            _check_delayed_type(kind)
        if catalog.level < EXCHANGE_KINDS[kind]:
            raise PreconditionFailedError(f"exchange type '{kind}' needs {NEEDS_UPGRADE}")
        check_exchange_arguments(subject, arguments, kind)
        return None
    if exchange.kind != current.kind:
        raise inequivalent(subject, "type", f"'{exchange.kind}'", f"'{current.kind}'")
    check_same_flag(subject, "durable", exchange.durable, current.durable)
    check_same_flag(subject, "auto_delete", exchange.auto_delete, current.auto_delete)
    check_same_flag(subject, "internal", exchange.internal, current.internal)
    current_arguments = parse_arguments(current.arguments)
    names = ["alternate-exchange", *_DEFINING_ARGUMENTS.get(exchange.kind, ())]
    check_same_arguments(subject, names, arguments, current_arguments)
    return current


def check_exchange_delete(
    catalog: Catalog, vhost: str, name: str, if_unused: bool
) -> Exchange | None:
    """The exchange to delete, or None if it is gone already."""
    check_not_default_exchange(name)
    if name.startswith("amq."):
        raise AccessRefusedError(f"deletion of system {exchange_name(vhost, name)} not allowed")
    if if_unused and catalog.is_source(vhost, name):
        raise PreconditionFailedError(f"{exchange_name(vhost, name)} in use")
    return catalog.exchanges.get((vhost, name))


def with_queue_type(catalog: Catalog, queue: Queue) -> Queue:
    """`queue` as a client declared it, with the kind and the `partitions` that this implies."""
    arguments = parse_arguments(queue.arguments)
    declared, count = arguments.get("x-queue-type"), arguments.get("x-partitions")
    # Any other value is refused when the arguments are checked.
    if count and count.is_integer() and PARTITIONS_MIN <= count.integer() <= PARTITIONS_MAX:
        queue = replace(queue, partitions=count.integer())
    if declared is not None:
        asked = declared.text() if declared.tag == "S" else ""
        return replace(queue, quorum=asked == "quorum", stream=asked == "stream")
    current = catalog.queues.get((queue.vhost, queue.name))
    if current is not None and current.kind is not QUORUM:
        return replace(queue, quorum=False)
    by_default = catalog.queue_type_in(queue.vhost) == "quorum"
    # The default yields to a queue that could not be a quorum queue.
    eligible = queue.durable and not queue.auto_delete and queue.owner is None
    return replace(queue, quorum=by_default and eligible)


def check_queue_access(queue: Queue, connection: Owner | None) -> None:
    if queue.owner is not None and queue.owner != connection:
        raise _locked(queue)


def check_queue_declare(catalog: Catalog, queue: Queue, relaxed: bool = False) -> Queue | None:
    """The equivalent queue that exists already, or None if this one may be made.

    The `amq.` prefix is the caller's to refuse, as only it knows who chose the name. With
    `relaxed`, a quorum queue passes for a classic one.
    """
    limit = require_open_vhost(catalog, queue.vhost).max_queues
    subject = queue_name(queue.vhost, queue.name)
    arguments = parse_arguments(queue.arguments)
    current = catalog.queues.get((queue.vhost, queue.name))
    if current is None:
        check_queue_arguments(subject, arguments, queue.kind.type, queue.kind.arguments)
        if queue.kind.is_permanent:
            _check_permanent(subject, queue)
        if queue.kind is STREAM and catalog.level < LEVEL_0_2:
            raise PreconditionFailedError(f"a stream needs {NEEDS_UPGRADE}")
        if queue.kind is QUORUM and QUORUM_PRIORITIES in arguments and catalog.level < LEVEL_0_2:
            raise PreconditionFailedError(f"{QUORUM_PRIORITIES} needs {NEEDS_UPGRADE}")
        if limit is not None and 0 <= limit <= len(catalog.queues_in(queue.vhost)):
            raise PreconditionFailedError(
                f"cannot declare queue '{queue.name}': "
                f"queue limit in vhost '{queue.vhost}' ({limit}) is reached"
            )
        return None
    if relaxed and current.kind is QUORUM and _asks_for_classic(queue, arguments):
        current_arguments = arguments_to_repeat(current, arguments)
        check_same_arguments(subject, _ALWAYS_COMPARED, arguments, current_arguments)
        return current
    if queue.owner != current.owner:
        raise _locked(current)
    # An exclusive queue ends with its connection, so RabbitMQ disregards its durability.
    if queue.owner is None:
        check_same_flag(subject, "durable", queue.durable, current.durable)
    check_same_flag(subject, "auto_delete", queue.auto_delete, current.auto_delete)
    current_arguments = arguments_to_repeat(current, arguments)
    for table, kind in ((arguments, queue.kind), (current_arguments, current.kind)):
        # In a mismatch, RabbitMQ's error gives a classic queue's unstated type as "none".
        if kind.type != "classic" or queue.kind.type == current.kind.type:
            table.setdefault("x-queue-type", to_field(kind.type))
    names = ["x-queue-type", *current.kind.arguments]
    check_same_arguments(subject, names, arguments, current_arguments)
    return current


def normal_binding(binding: Binding) -> Binding:
    """A binding as it is stored: the order of its arguments does not count."""
    if not binding.arguments:
        return binding
    parse_arguments(binding.arguments)
    return replace(binding, arguments=sort_table(binding.arguments))


def check_bind(catalog: Catalog, binding: Binding) -> bool:
    """Whether the binding exists already."""
    _check_ends_not_default(binding)
    if len(binding.routing_key) > 255:
        raise PreconditionFailedError("the routing key is longer than 255 bytes")
    require_open_vhost(catalog, binding.vhost)
    source = require_exchange(catalog, binding.vhost, binding.source)
    if binding.to_queue:
        require_queue(catalog, binding.vhost, binding.destination)
    else:
        require_exchange(catalog, binding.vhost, binding.destination)
    if routing_kind(source) == "headers":
        check_match_mode(parse_arguments(binding.arguments))
    elif routing_kind(source) == "x-consistent-hash":
        _check_weight(binding.routing_key)
    elif routing_kind(source) == "x-local-random":
        _check_local_binding(catalog, binding)
    return catalog.has_binding(normal_binding(binding))


def check_unbind(catalog: Catalog, binding: Binding) -> bool:
    """Whether there is a binding to remove."""
    _check_ends_not_default(binding)
    return catalog.has_binding(normal_binding(binding))


def _asks_for_classic(queue: Queue, arguments: Arguments) -> bool:
    """An exclusive queue is left out: its client must not be given one that others share."""
    declared = arguments.get("x-queue-type")
    is_classic = declared is None or declared.comparable() == b"classic"
    return is_classic and queue.kind is CLASSIC


def _check_delayed_type(kind: str) -> None:
    if kind in (DELAYED, RECENT_HISTORY):
        raise PreconditionFailedError(
            f"Invalid argument, '{kind}' can't be used for 'x-delayed-type'"
        )
    if kind not in EXCHANGE_KINDS:
        raise PreconditionFailedError(
            "Invalid argument, 'x-delayed-type' must be an existing exchange type"
        )


def _check_ends_not_default(binding: Binding) -> None:
    check_not_default_exchange(binding.source)
    if not binding.to_queue:
        check_not_default_exchange(binding.destination)


def _locked(queue: Queue) -> ResourceLockedError:
    return ResourceLockedError(
        f"cannot obtain exclusive access to locked {queue_name(queue.vhost, queue.name)}. "
        "It could be originally declared on another connection or the exclusive property value "
        "does not match that of the original declaration."
    )


def _check_permanent(subject: str, queue: Queue) -> None:
    for name, has_it in (
        ("auto-delete", queue.auto_delete),
        ("exclusive-owner", queue.owner is not None),
        ("non-durable", not queue.durable),
    ):
        if has_it:
            raise PreconditionFailedError(f"invalid property '{name}' for {subject}")


def _check_local_binding(catalog: Catalog, binding: Binding) -> None:
    if binding.routing_key:
        key = binding.routing_key.decode(errors="replace")
        raise PreconditionFailedError(f"Non empty binding '{key}' key not permitted")
    if not binding.to_queue:
        raise PreconditionFailedError("Destination not found: x-local-random takes only queues")
    kind = catalog.queues[binding.vhost, binding.destination].kind
    if kind.is_permanent:
        raise PreconditionFailedError(
            f"Queue type rabbit_{kind.type}_queue not valid for this exchange type"
        )


def _check_weight(routing_key: bytes) -> None:
    if re.fullmatch(rb"[+-]?[0-9]+", routing_key) is None:
        raise PreconditionFailedError(
            f"The binding key must be an integer: {erlang_binary(routing_key)}"
        )
    if int(routing_key) < 1:
        raise PreconditionFailedError("The binding key must be greater than 0")
