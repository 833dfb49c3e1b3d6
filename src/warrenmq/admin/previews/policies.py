"""Previews of setting and clearing a policy or an operator policy."""

from collections import Counter
from typing import Any, Final

from warrenmq.admin.previews.effects import Comparison
from warrenmq.admin.previews.report import Preview, preview_of, subjects
from warrenmq.admin.reach import Action, running
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.checks import require_open_vhost
from warrenmq.core.catalog.commands.policies import ClearPolicy, SetPolicy
from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.policies.matching import PolicyIndex
from warrenmq.core.catalog.records import Exchange, FeatureLevel, Policy, Queue, Record
from warrenmq.core.catalog.state import Catalog, identity_of
from warrenmq.server.node import NodeServer


async def preview_set_policy(
    node: NodeServer,
    vhost: str,
    name: str,
    pattern: str,
    definition: dict[str, Any],
    priority: int,
    apply_to: str,
    operator: bool,
) -> Preview:
    """Refuses what `set_policy` would."""
    policy = Policy(vhost, name, pattern, definition, apply_to, priority, operator)
    after = await _policies_after(node, vhost, SetPolicy(policy))
    alone = PolicyIndex()
    alone.write(after.policies[vhost][name, operator], True)
    comparison = Comparison(node, after)
    matched: Counter[str] = Counter()
    outranked: Counter[str] = Counter()
    async for subject in in_slices(await _subjects_in(node, vhost)):
        kind = "queue" if isinstance(subject, Queue) else "exchange"
        chosen = comparison.add(subject)
        choice = alone.choose(subject)
        if choice.user or choice.operator:
            matched[kind] += 1
            outranked[kind] += name != (chosen.operator_policy if operator else chosen.policy)
    preview = await preview_of(await comparison.effects())
    if not matched:
        preview.warnings.append(
            f"It matches nothing in vhost '{vhost}'. Check its pattern, what it applies to, "
            "and that each of its keys is one for that type of queue."
        )
    else:
        preview.notes.insert(0, f"It matches {subjects(matched)}.")
    if outranked.total():
        preview.warnings.append(
            f"It would not apply to {subjects(outranked)} that it matches, "
            "where another policy ranks higher."
        )
    return preview


async def preview_clear_policy(node: NodeServer, vhost: str, name: str, operator: bool) -> Preview:
    after = await _policies_after(node, vhost, ClearPolicy(vhost, name, operator))
    comparison = Comparison(node, after)
    async for subject in in_slices(await _subjects_in(node, vhost)):
        comparison.add(subject)
    return await preview_of(await comparison.effects())


async def policies_of(catalog: Catalog, vhost: str) -> Catalog:
    """A catalog with just what decides the settings and the places of that vhost's queues."""
    records: list[Record] = [
        FeatureLevel(catalog.level),
        require_open_vhost(catalog, vhost),
        *catalog.members.values(),
        *catalog.policies.get(vhost, {}).values(),
    ]
    copy = Catalog()
    async for record in in_slices(records):
        copy.write(identity_of(record), record)
    return copy


async def _policies_after(node: NodeServer, vhost: str, command: Command) -> Catalog:
    copy = await policies_of(running(node).catalog, vhost)
    draft = Draft(copy)
    if error := draft.run(command):
        raise error
    if transaction := draft.finish():
        copy.apply(transaction)
    return copy


async def _subjects_in(node: NodeServer, vhost: str) -> list[Queue | Exchange]:
    catalog = running(node).catalog
    everywhere = in_slices(list(catalog.exchanges.values()))
    exchanges = [each async for each in everywhere if each.vhost == vhost]
    return [*catalog.queues_in(vhost).values(), *exchanges]


ACTIONS: Final[tuple[Action, ...]] = (preview_set_policy, preview_clear_policy)
