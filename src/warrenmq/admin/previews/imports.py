"""The preview of an import of definitions."""

from typing import Final

from warrenmq.admin.definitions.format import parse_definitions_in_slices
from warrenmq.admin.definitions.transfer import plan_import
from warrenmq.admin.previews.effects import Comparison
from warrenmq.admin.previews.report import EFFECTS_SHOWN, Preview, preview_of
from warrenmq.admin.reach import Action, running
from warrenmq.admin.slices import in_slices
from warrenmq.admin.why.findings import counted
from warrenmq.core.catalog.records import Exchange, Queue
from warrenmq.server.node import NodeServer

_NAMES_SHOWN: Final = 10


async def preview_import(node: NodeServer, content: bytes, vhost: str | None = None) -> Preview:
    """Refuses what `import_definitions` would."""
    broker = running(node)
    definitions = await parse_definitions_in_slices(content)
    plan = await plan_import(broker, definitions, vhost, node.config.merges_vhosts)
    comparison = Comparison(node, plan.catalog, plan.placer)
    existing: list[Queue | Exchange] = [
        *broker.catalog.queues.values(),
        *broker.catalog.exchanges.values(),
    ]
    async for subject in in_slices(existing if plan.commands else []):
        is_queue = isinstance(subject, Queue)
        changed = plan.catalog.queues.get((subject.vhost, subject.name)) if is_queue else None
        comparison.add(subject, changed)
    preview = await preview_of(await comparison.effects())
    added = ", ".join(counted(count, kind) for kind, count in plan.added.items())
    preview.notes.insert(0, f"It would add {added or 'nothing'}.")
    for kind, names in plan.replaced.items():
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        preview.warnings.append(f"It would overwrite {counted(len(names), kind)}: {shown}.")
    preview.warnings += [f"Not as in the file: {each}." for each in plan.warnings[:EFFECTS_SHOWN]]
    if len(plan.warnings) > EFFECTS_SHOWN:
        preview.warnings.append(f"And {len(plan.warnings) - EFFECTS_SHOWN:,} more like those.")
    return preview


ACTIONS: Final[tuple[Action, ...]] = (preview_import,)
