"""Exchanges, bindings and policies."""

from typing import Any, Final

from msgspec.structs import astuple

from warrenmq.admin.reach import Action, Row, change, running
from warrenmq.admin.slices import in_slices, sorted_in_slices
from warrenmq.admin.values import readable, typed_table
from warrenmq.core.catalog.checks import require_exchange, require_queue, require_vhost
from warrenmq.core.catalog.commands.policies import ClearPolicy, SetPolicy
from warrenmq.core.catalog.policies.matching import PolicyIndex
from warrenmq.core.catalog.records import Binding, Policy
from warrenmq.server.node import NodeServer


async def list_exchanges(node: NodeServer, vhost: str) -> list[Row]:
    catalog = running(node).catalog
    require_vhost(catalog, vhost)
    exchanges = [each for each in catalog.exchanges.values() if each.vhost == vhost]
    return [
        {
            "name": exchange.name,
            "type": exchange.kind,
            "durable": exchange.durable,
            "auto_delete": exchange.auto_delete,
            "internal": exchange.internal,
            "arguments": typed_table(exchange.arguments),
            "policy": catalog.policy_of(exchange).policy,
        }
        async for exchange in in_slices(await sorted_in_slices(exchanges, astuple))
    ]


async def list_bindings(node: NodeServer, vhost: str) -> list[Row]:
    """Includes each queue's binding to the default exchange, which is not stored."""
    catalog = running(node).catalog
    require_vhost(catalog, vhost)
    names = in_slices(list(catalog.queues_in(vhost)))
    bindings = [Binding(vhost, "", name, True, name.encode()) async for name in names]
    async for source in in_slices(catalog.sources_in(vhost)):
        bindings += catalog.bindings_from(vhost, source)
    return [
        {
            "source_name": binding.source,
            "source_kind": "exchange",
            "destination_name": binding.destination,
            "destination_kind": "queue" if binding.to_queue else "exchange",
            "routing_key": readable(binding.routing_key),
            "arguments": typed_table(binding.arguments),
        }
        async for binding in in_slices(await sorted_in_slices(bindings, astuple))
    ]


async def set_policy(
    node: NodeServer,
    vhost: str,
    name: str,
    pattern: str,
    definition: dict[str, Any],
    priority: int,
    apply_to: str,
    operator: bool,
) -> None:
    await change(
        node, SetPolicy(Policy(vhost, name, pattern, definition, apply_to, priority, operator))
    )


async def clear_policy(node: NodeServer, vhost: str, name: str, operator: bool) -> None:
    await change(node, ClearPolicy(vhost, name, operator))


async def list_policies(node: NodeServer, vhost: str, operator: bool) -> list[Row]:
    catalog = running(node).catalog
    require_vhost(catalog, vhost)
    policies = sorted(catalog.policies.get(vhost, {}).items())
    return [policy_row(policy) for _, policy in policies if policy.operator == operator]


async def list_matching_policies(
    node: NodeServer, vhost: str, name: str, is_queue: bool
) -> list[Row]:
    """The one in force comes first."""
    catalog = running(node).catalog
    require_vhost(catalog, vhost)
    subject = (require_queue if is_queue else require_exchange)(catalog, vhost, name)
    rows = []
    async for policy in in_slices(list(catalog.policies.get(vhost, {}).values())):
        alone = PolicyIndex()
        alone.write(policy, True)
        if alone.choose(subject).user is not None:
            rows.append(policy_row(policy))
    return sorted(rows, key=lambda row: (-row["priority"], row["name"]))


def policy_row(policy: Policy) -> Row:
    return {
        "vhost": policy.vhost,
        "name": policy.name,
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "definition": policy.definition,
        "priority": policy.priority,
    }


ACTIONS: Final[tuple[Action, ...]] = (
    list_exchanges,
    list_bindings,
    set_policy,
    clear_policy,
    list_policies,
    list_matching_policies,
)
