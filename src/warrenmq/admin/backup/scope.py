"""Chooses the definitions and the queues of a backup."""

from typing import Any, Final

from msgspec import Raw, json

from warrenmq.admin.backup.format import (
    DELAYED,
    HISTORY,
    QUEUE,
    RETAINED,
    STREAM,
    BackupPlan,
    BackupSource,
    Section,
)
from warrenmq.admin.reach import Row
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog import parts
from warrenmq.core.catalog.checks import require_queue
from warrenmq.core.catalog.policies.matching import MQTT_STORE_PREFIX
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import PreconditionFailedError

RETAINED_QUEUE: Final = MQTT_STORE_PREFIX + "retained"
_IN_VHOSTS: Final = ("parameters", "policies", "queues", "exchanges", "bindings")
_HIDDEN: Final = {parts.DELAYED: DELAYED, parts.RECENT_HISTORY: HISTORY}


async def of_vhost(definitions: Row, vhost: str) -> Row:
    """Without users, and so without their permissions."""
    chosen = {name: value for name, value in definitions.items() if not isinstance(value, list)}
    chosen["vhosts"] = [each for each in definitions["vhosts"] if each["name"] == vhost]
    for name in _IN_VHOSTS:
        chosen[name] = [e async for e in in_slices(definitions[name]) if e["vhost"] == vhost]
    return chosen


async def of_queues(definitions: Row, catalog: Catalog, vhost: str, names: set[str]) -> Row:
    """From a vhost's: the queues, their policies and bindings, and the exchanges next to them."""
    queues = [require_queue(catalog, vhost, name) async for name in in_slices(sorted(names))]
    settings = [catalog.settings_of(queue) async for queue in in_slices(queues)]
    policies = {each.policy for each in settings}
    operator_policies = {("operator_policy", each.operator_policy) for each in settings}
    bindings = [
        entry
        async for entry in in_slices(definitions["bindings"])
        if entry["destination_type"] == "queue" and entry["destination"] in names
    ]
    exchanges = {each["source"] for each in bindings} | {e.dead_letter_exchange for e in settings}

    async def named(section: str, wanted: set[Any]) -> list[Row]:
        return [each async for each in in_slices(definitions[section]) if each["name"] in wanted]

    entries = await named("queues", names)
    for name in sorted(names - {each["name"] for each in entries}):
        raise PreconditionFailedError(
            f"queue '{name}' is exclusive or server-named, and could not be restored"
        )
    return definitions | {
        "queues": entries,
        "bindings": bindings,
        "exchanges": await named("exchanges", exchanges),
        "policies": await named("policies", policies),
        "parameters": [
            each
            for each in definitions["parameters"]
            if (each["component"], each["name"]) in operator_policies
        ],
    }


async def plan_for(definitions: Row, catalog: Catalog, with_exchanges: bool) -> BackupPlan:
    """What feeds other queues comes first, so a message on its way is held twice, not missed."""
    stages: list[list[BackupSource]] = [[], [], []]
    async for entry in in_slices(definitions["exchanges"] if with_exchanges else []):
        exchange = catalog.exchanges.get((entry["vhost"], entry["name"]))
        if exchange is not None and exchange.kind in _HIDDEN:
            section = Section(_HIDDEN[exchange.kind], exchange.vhost, exchange.name)
            stages[0].append(BackupSource(section, exchange.queue_id, 0))
    async for entry in in_slices(definitions["queues"]):
        queue = catalog.queues.get((entry["vhost"], entry["name"]))
        if queue is None:
            continue
        kind = STREAM if queue.stream else QUEUE
        section = Section(kind, queue.vhost, queue.name, 0, queue.partitions)
        stage = 2 if catalog.settings_of(queue).dead_letter_exchange is None else 1
        stages[stage].append(BackupSource(section, queue.id, stage))
    async for entry in in_slices(definitions["vhosts"] if with_exchanges else []):
        queue = catalog.queues.get((entry["name"], RETAINED_QUEUE))
        if queue is not None:
            stages[2].append(BackupSource(Section(RETAINED, queue.vhost, queue.name), queue.id, 2))
    sources = [source for stage in stages for source in stage]
    return BackupPlan(await _as_json(definitions), sources, [])


async def _as_json(definitions: Row) -> bytes:
    encoded = dict(definitions)
    for name, value in definitions.items():
        if isinstance(value, list):
            encoded[name] = [Raw(json.encode(entry)) async for entry in in_slices(value)]
    return json.encode(encoded)
