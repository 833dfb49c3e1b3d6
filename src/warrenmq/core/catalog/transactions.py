"""Transactions, and how the records in them replace each other."""

from collections.abc import Generator, Iterable
from typing import Any, Final, TypeVar

from msgspec import Struct, msgpack

from warrenmq.core.catalog.records import (
    Binding,
    BridgePlacement,
    Cluster,
    Deletion,
    Exchange,
    FeatureLevel,
    GlobalParameter,
    Logouts,
    Member,
    Parameter,
    Permission,
    Placement,
    Policy,
    Queue,
    Record,
    ShovelProgress,
    TopicPermission,
    User,
    Vhost,
)

Identity = tuple[Any, ...]

_Value = TypeVar("_Value")

# About a millisecond of comparing.
RECORDS_PER_SLICE: Final = 1_000


class Transaction(Struct):
    """What takes the catalog to `version`. No record is in both lists."""

    version: int
    puts: list[Record]
    deletes: list[Record]


def identity_of(record: Record) -> Identity:
    """What two records share when one replaces the other."""
    match record:
        case Binding():
            ends = (record.vhost, record.source, record.destination, record.to_queue)
            return ("binding", *ends, record.routing_key, record.arguments)
        case Placement():
            return ("placement", record.queue_id)
        case Queue():
            # Not the name: a queue that is declared again is another queue.
            return ("queue", record.id)
        case Exchange():
            return ("exchange", record.vhost, record.name)
        case Policy():
            return ("policy", record.vhost, record.name, record.operator)
        case Permission():
            return ("permission", record.vhost, record.user)
        case TopicPermission():
            return ("topic-permission", record.vhost, record.user, record.exchange)
        case User():
            return ("user", record.name)
        case Logouts():
            return ("logouts", record.user)
        case Vhost():
            return ("vhost", record.name)
        case GlobalParameter():
            return ("global-parameter", record.name)
        case Parameter():
            return ("parameter", record.vhost, record.component, record.name)
        case BridgePlacement():
            return ("bridge-placement", record.kind, record.vhost, record.name)
        case ShovelProgress():
            return ("shovel-progress", record.vhost, record.name)
        case Member():
            return ("member", record.name)
        case Cluster():
            return ("cluster",)
        case FeatureLevel():
            return ("feature-level",)
        case Deletion():
            return ("deletion", record.kind, record.vhost, record.name)


def size_of(record: Record | None) -> int:
    """In bytes, as stored."""
    return 0 if record is None else len(msgpack.encode(record))


def folded(
    records: Iterable[Record], later: Iterable[Transaction]
) -> Generator[None, None, dict[Identity, Record]]:
    """`records` as the `later` transactions leave them, worked out in steps."""
    result: dict[Identity, Record] = {}
    for count, record in enumerate(records, 1):
        result[identity_of(record)] = record
        if count % RECORDS_PER_SLICE == 0:
            yield
    for transaction in later:
        for record in transaction.deletes:
            result.pop(identity_of(record), None)
        result.update((identity_of(record), record) for record in transaction.puts)
        yield
    return result


def finish(steps: Generator[None, None, _Value]) -> _Value:
    """Take all the steps now."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: _Value = end.value
        return result
