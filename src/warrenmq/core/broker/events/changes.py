"""The events that a change of the catalog stands for. Only the fields named here are reported."""

from collections.abc import Iterator

from warrenmq.core.broker.events.event import Event
from warrenmq.core.catalog.commands.parameters import limits_of
from warrenmq.core.catalog.levels import RELEASES
from warrenmq.core.catalog.records import (
    Binding,
    Cluster,
    Deletion,
    Exchange,
    FeatureLevel,
    GlobalParameter,
    Member,
    Parameter,
    Permission,
    Policy,
    Queue,
    Record,
    TopicPermission,
    User,
    Vhost,
)
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.catalog.wording import pid
from warrenmq.core.message.tables import decode_table, decode_text


def events_of(catalog: Catalog, changes: list[Change]) -> Iterator[Event]:
    """`changes` are those of one command, and `catalog` has them."""
    # A binding's queue may have gone with it.
    gone = {(old.vhost, old.name): old for old, _ in changes if isinstance(old, Queue)}
    for old, new in changes:
        record = new or old
        if isinstance(record, Binding):
            end = (record.vhost, record.destination)
            queue = gone.get(end) or catalog.queues.get(end)
            destination = queue if record.to_queue else catalog.exchanges.get(end)
            yield _binding(record, new is not None, destination)
        elif new is not None:
            yield from _of_stored(old, new)
        elif old is not None:
            yield from _of_deleted(old)


def _of_stored(old: Record | None, new: Record) -> Iterator[Event]:
    match new:
        case Queue() if old is None:
            owner = new.owner
            fields = _declared(new, _type_of(new)) | {
                "exclusive": owner is not None,
                "owner_pid": pid(owner.node, owner.boot, owner.connection, 0) if owner else "",
            }
            yield Event("queue.created", fields, _is_transient(new))
        case Queue():
            fields = _named(new) | {"changes": decode_table(new.changed_arguments)}
            yield Event("queue.arguments.changed", fields, is_published=False)
        case Exchange():
            fields = _declared(new, new.kind) | {"internal": new.internal}
            is_audited = not _is_built_in(new)
            yield Event("exchange.created", fields, _is_transient(new), is_audited=is_audited)
        case Policy():
            yield from _policy_set(new)
        case Permission():
            patterns = {"configure": new.configure, "write": new.write, "read": new.read}
            yield Event("permission.created", {"user": new.user, "vhost": new.vhost, **patterns})
        case TopicPermission():
            fields = _topic_grant(new) | {"write": new.write, "read": new.read}
            yield Event("topic.permission.created", fields)
        case User():
            yield from _user_stored(old if isinstance(old, User) else None, new)
        case Vhost():
            yield from _vhost_stored(old if isinstance(old, Vhost) else None, new)
        case GlobalParameter():
            # Not its value, which may well be a URI with a password.
            yield Event("parameter.set", {"component": "global", "name": new.name})
        case Parameter():
            yield Event("parameter.set", _named(new) | {"component": new.component})
        case Cluster() if isinstance(old, Cluster) and old.name != new.name:
            fields = {"component": "global", "name": "cluster_name", "value": new.name}
            yield Event("parameter.set", fields)
        case Member() if old is None:
            yield Event("node.added", {"node": new.name}, is_published=False)
        case FeatureLevel():
            fields = {"level": new.level, "release": RELEASES.get(new.level, "")}
            yield Event("feature.level.raised", fields, is_published=False)
        case Deletion(kind="vhost"):
            # The broker removes the rest, so this is the line that says who asked.
            yield Event("vhost.deletion.started", {"name": new.vhost}, is_published=False)


def _of_deleted(old: Record) -> Iterator[Event]:
    match old:
        case Queue():
            yield Event("queue.deleted", _named(old) | {"type": _type_of(old)}, _is_transient(old))
        case Exchange():
            is_audited = not _is_built_in(old)
            yield Event("exchange.deleted", _named(old), _is_transient(old), is_audited=is_audited)
        case Policy(operator=False):
            yield Event("policy.cleared", _named(old))
        case Policy():
            fields = _named(old) | {"component": "operator_policy"}
            yield Event("parameter.cleared", fields, is_audited=False)
            yield Event("operator.policy.cleared", _named(old))
        case Permission():
            yield Event("permission.deleted", {"user": old.user, "vhost": old.vhost})
        case TopicPermission():
            yield Event("topic.permission.deleted", _topic_grant(old))
        case User():
            yield Event("user.deleted", {"name": old.name})
        case Vhost():
            yield Event("vhost.deleted", {"name": old.name})
        case GlobalParameter():
            yield Event("parameter.cleared", {"component": "global", "name": old.name})
        case Parameter():
            yield Event("parameter.cleared", _named(old) | {"component": old.component})
        case Member():
            yield Event("node.deleted", {"node": old.name})


def _binding(binding: Binding, is_new: bool, destination: Queue | Exchange | None) -> Event:
    fields: dict[str, object] = {
        "vhost": binding.vhost,
        "source_name": binding.source,
        "source_kind": "exchange",
        "destination_name": binding.destination,
        "destination_kind": "queue" if binding.to_queue else "exchange",
        "routing_key": decode_text(binding.routing_key),
        "arguments": binding.arguments,
    }
    key = "binding.created" if is_new else "binding.deleted"
    # Without a destination it is cleared up after a deletion, which has had its own line.
    return Event(key, fields, destination is None or _is_transient(destination))


def _policy_set(policy: Policy) -> Iterator[Event]:
    value: dict[str, object] = {
        "pattern": policy.pattern,
        "definition": policy.definition,
        "priority": policy.priority,
        "apply-to": policy.apply_to,
    }
    if policy.operator:
        fields = _named(policy) | {"component": "operator_policy", "value": value}
        yield Event("parameter.set", fields)
    yield Event("policy.set", _named(policy) | value, is_audited=not policy.operator)


def _user_stored(old: User | None, new: User) -> Iterator[Event]:
    if old is None:
        yield Event("user.created", {"name": new.name})
    elif old.password_hash != new.password_hash:
        key = "user.password.changed" if new.password_hash else "user.password.cleared"
        yield Event(key, {"name": new.name})
    if new.tags != (old.tags if old else ()):
        yield Event("user.tags.set", {"name": new.name, "tags": new.tags})
    if (limits := limits_of(new)) != (limits_of(old) if old else {}):
        key = "user.limits.set" if limits else "user.limits.cleared"
        yield Event(key, {"name": "limits", "username": new.name, **limits})


def _vhost_stored(old: Vhost | None, new: Vhost) -> Iterator[Event]:
    if old is None or _described(old) != _described(new):
        yield Event("vhost.created" if old is None else "vhost.updated", _described(new))
    if old is not None and old.tracing != new.tracing:
        key = "vhost.tracing.started" if new.tracing else "vhost.tracing.stopped"
        yield Event(key, {"name": new.name}, is_published=False)
    if (limits := limits_of(new)) != (limits_of(old) if old else {}):
        subject: dict[str, object] = {"name": "limits", "vhost": new.name}
        verb, value = ("set", {"value": limits}) if limits else ("cleared", {})
        fields = {**subject, "component": "vhost-limits", **value}
        yield Event(f"parameter.{verb}", fields, is_audited=False)
        yield Event(f"vhost.limits.{verb}", {**subject, **limits})


def _described(vhost: Vhost) -> dict[str, object]:
    return {
        "name": vhost.name,
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": vhost.default_queue_type or "undefined",
        "protected_from_deletion": vhost.protected,
    }


def _named(record: Queue | Exchange | Policy | Parameter) -> dict[str, object]:
    return {"name": record.name, "vhost": record.vhost}


def _declared(record: Queue | Exchange, kind: str) -> dict[str, object]:
    return _named(record) | {
        "type": kind,
        "durable": record.durable,
        "auto_delete": record.auto_delete,
        "arguments": record.arguments,
    }


def _topic_grant(grant: TopicPermission) -> dict[str, object]:
    return {"user": grant.user, "vhost": grant.vhost, "exchange": grant.exchange}


def _type_of(queue: Queue) -> str:
    return f"rabbit_{queue.kind.type}_queue"


def _is_transient(record: Queue | Exchange) -> bool:
    return record.auto_delete or not record.durable


def _is_built_in(exchange: Exchange) -> bool:
    """Those come and go with their vhost."""
    return not exchange.name or exchange.name.startswith("amq.")
