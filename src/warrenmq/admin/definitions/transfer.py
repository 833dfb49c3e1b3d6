"""Export and import of definitions: all metadata, in RabbitMQ's JSON."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import sha256
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Final

from msgspec.structs import astuple

from warrenmq import __version__
from warrenmq.admin import parameters, topology
from warrenmq.admin.audit import audited, current_actor
from warrenmq.admin.compatibility import RABBITMQ_VERSION
from warrenmq.admin.definitions.format import (
    Definitions,
    parse_definitions,
    parse_definitions_in_slices,
)
from warrenmq.admin.definitions.plan import ImportPlan, is_built_in
from warrenmq.admin.descriptions import (
    describe_binding,
    describe_exchange,
    describe_grant,
    describe_user,
)
from warrenmq.admin.reach import Action, Row, outcome, running
from warrenmq.admin.slices import in_slices, sorted_in_slices
from warrenmq.admin.values import plain_table
from warrenmq.core.catalog.checks import require_vhost
from warrenmq.core.catalog.draft import STEP_WEIGHT, Changes, Together
from warrenmq.core.catalog.records import (
    Binding,
    Exchange,
    Permission,
    Policy,
    Queue,
    Record,
    TopicPermission,
    User,
    Vhost,
)
from warrenmq.core.catalog.state import Catalog, Transaction
from warrenmq.core.errors import BrokerError, PreconditionFailedError
from warrenmq.server.broker import RunningBroker
from warrenmq.server.errors import NodeError
from warrenmq.server.node import NodeServer

log = logging.getLogger(__name__)

# An import of up to this many changes is one transaction, unless they are large. A longer one is
# cut up, as every node applies a transaction in one turn of its loop.
_STEP: Final = 200
_PROBLEMS_SHOWN: Final = 10


@audited("definitions.exported", "vhost")
async def export_definitions(node: NodeServer, vhost: str | None = None) -> Row:
    """The whole cluster's, or one vhost's in a form that can be imported into any other."""
    # The catalog moves on between slices, and all must be read from one version of it.
    catalog = await copy_catalog(running(node))
    vhosts = sorted(catalog.vhosts) if vhost is None else [require_vhost(catalog, vhost).name]
    kinds: dict[type, list[Any]] = defaultdict(list)
    async for record in in_slices(catalog.records()):
        if _is_exported(catalog, record) and vhost in (None, getattr(record, "vhost", None)):
            kinds[type(record)].append(record)

    async def entries(kind: type, entry_of: Callable[[Any], Row]) -> list[Row]:
        records = await sorted_in_slices(kinds[kind], astuple)
        return [entry_of(record) async for record in in_slices(records)]

    sections: dict[str, list[Row]] = {
        "parameters": parameters.parameter_rows(catalog, vhost),
        "policies": await entries(Policy, topology.policy_row),
        "queues": await entries(Queue, partial(_queue_entry, catalog)),
        "exchanges": await entries(Exchange, describe_exchange),
        "bindings": await entries(Binding, describe_binding),
    }
    header: Row = {
        "rabbit_version": RABBITMQ_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "product_name": "WarrenMQ",
        "product_version": __version__,
    }
    if vhost is None:
        header |= {
            "users": await entries(User, describe_user),
            "vhosts": [_vhost_entry(catalog.vhosts[name]) async for name in in_slices(vhosts)],
            "permissions": await entries(Permission, describe_grant),
            "topic_permissions": await entries(TopicPermission, describe_grant),
            "global_parameters": await parameters.list_global_parameters(node),
        }
    else:
        async for entry in in_slices(chain(*sections.values())):
            del entry["vhost"]
    return header | sections


async def import_definitions(node: NodeServer, content: bytes, vhost: str | None = None) -> Row:
    """Adds and updates, and never deletes. Returns the number of changes, and any warnings."""
    definitions = await parse_definitions_in_slices(content)
    return await _import(running(node), definitions, vhost, node.config.merges_vhosts)


def read_definitions(path: Path) -> Definitions:
    """A file, or all the `.json` files of a folder as one."""
    merged = Definitions()
    for each, content in _contents(path):
        try:
            definitions = parse_definitions(content)
        except BrokerError as error:
            raise NodeError(f"{each}: {error}") from error
        for section in Definitions.__struct_fields__:
            getattr(merged, section).extend(getattr(definitions, section))
    return merged


def digest_of_definitions(path: Path) -> str:
    return sha256(b"".join(content for _, content in _contents(path))).hexdigest()


def _contents(path: Path) -> Iterator[tuple[Path, bytes]]:
    for each in sorted(path.glob("*.json")) if path.is_dir() else [path]:
        try:
            yield each, each.read_bytes()
        except OSError as error:
            raise NodeError(f"cannot read the definitions in {each}: {error.strerror}") from error


async def apply_definitions(broker: RunningBroker, definitions: Definitions) -> None:
    """The import at start-up, which reports to the log."""
    try:
        result = await _import(broker, definitions, None)
    except BrokerError as error:
        raise NodeError(f"load_definitions: {' '.join(str(error).splitlines())}") from error
    for warning in result["warnings"]:
        log.warning("load_definitions: %s", warning)
    log.info("load_definitions made %d changes", result["changes"])


@audited("definitions.imported", "vhost")
async def _import(
    broker: RunningBroker, definitions: Definitions, vhost: str | None, merges: bool = False
) -> Row:
    plan = await plan_import(broker, definitions, vhost, merges)
    await commit(broker.changes, plan.commands)
    return {
        "changes": len(plan.commands),
        "added": dict(plan.added),
        "replaced": {kind: len(names) for kind, names in plan.replaced.items()},
        "warnings": plan.warnings,
    }


async def plan_import(
    broker: RunningBroker, definitions: Definitions, vhost: str | None, merges: bool
) -> ImportPlan:
    """Refuses a file in which anything is wrong."""
    if vhost is not None:
        require_vhost(broker.catalog, vhost)
    # The copy is filled afterwards, so that the plan's placer counts the queues in slices too.
    plan = ImportPlan(Catalog(), broker.peers, broker.runtime.random, vhost, merges)
    await _fill(plan.catalog, broker.catalog)
    await plan.take_in(definitions)
    if plan.problems:
        shown, rest = plan.problems[:_PROBLEMS_SHOWN], len(plan.problems) - _PROBLEMS_SHOWN
        lines = ["Nothing was imported.", *shown, *([f"and {rest} more"] if rest > 0 else [])]
        raise PreconditionFailedError("\n".join(lines))
    return plan


async def copy_catalog(broker: RunningBroker) -> Catalog:
    copy = Catalog()
    await _fill(copy, broker.catalog)
    return copy


async def _fill(copy: Catalog, catalog: Catalog) -> None:
    copy.default_locator = catalog.default_locator
    copy.default_queue_type = catalog.default_queue_type
    records = list(catalog.records())
    # Together, as a watcher must not see a core without its machine.
    copy.jump(Transaction(0, [*catalog.members.values()], []))
    async for record in in_slices(records):
        copy.jump(Transaction(0, [record], []))


async def commit(changes: Changes, commands: list[bytes]) -> None:
    done = 0
    while done < len(commands):
        step = commands[done : done + _STEP]
        starts = accumulate(map(len, step[:-1]), initial=0)
        step = step[: sum(start < STEP_WEIGHT for start in starts)]
        try:
            await outcome(partial(changes.submit, Together(step), actor=current_actor.get()))
        except BrokerError as error:
            progress = f"{done} of {len(commands)} changes are known to be made"
            raise type(error)(f"{error}\n{progress}. It is safe to import again.") from error
        done += len(step)


def _is_exported(catalog: Catalog, record: Record) -> bool:
    match record:
        case Binding():
            return catalog.is_in_force(record) and (
                not record.to_queue or _is_shared(catalog.queues[record.vhost, record.destination])
            )
        case Queue():
            return _is_shared(record)
        case Exchange():
            return not is_built_in(record)
        case Policy():
            # An operator policy is among the parameters.
            return not record.operator
    return True


def _is_shared(queue: Queue) -> bool:
    """Exclusive and server-named queues belong to a client, and could not be imported."""
    return queue.owner is None and not queue.name.startswith("amq.")


def _vhost_entry(vhost: Vhost) -> Row:
    details: Row = {"description": vhost.description, "tags": vhost.tags}
    if vhost.default_queue_type:
        details["default_queue_type"] = vhost.default_queue_type
    if vhost.protected:
        details["protected_from_deletion"] = True
    return {"name": vhost.name, **details, "metadata": details}


def _queue_entry(catalog: Catalog, queue: Queue) -> Row:
    arguments = plain_table(queue.arguments)
    # The type must not be left to a default that differs where, or when, the file is imported.
    if queue.kind.type != "classic" or catalog.queue_type_in(queue.vhost) != "classic":
        arguments["x-queue-type"] = queue.kind.type
    changes = {
        "changed_arguments": queue.changed_arguments,
        "former_arguments": queue.former_arguments,
    }
    return {
        "name": queue.name,
        "vhost": queue.vhost,
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "arguments": arguments,
        **{key: plain_table(table) for key, table in changes.items() if table},
    }


ACTIONS: Final[tuple[Action, ...]] = (export_definitions, import_definitions)
