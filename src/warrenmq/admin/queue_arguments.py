"""Changing a live queue's arguments, and the preview of that."""

from typing import Any, Final

from warrenmq.admin.previews.effects import Comparison
from warrenmq.admin.previews.policies import policies_of
from warrenmq.admin.previews.report import Preview, preview_of
from warrenmq.admin.reach import Action, change, running
from warrenmq.admin.values import table_of
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog.changed_arguments import CHANGEABLE, arguments_in_force
from warrenmq.core.catalog.checks import require_queue
from warrenmq.core.catalog.commands.arguments import ChangeQueueArguments
from warrenmq.core.catalog.policies.matching import EffectivePolicy
from warrenmq.core.catalog.records import Queue
from warrenmq.core.message.tables import decode_table
from warrenmq.server.node import NodeServer

_DEAD_LETTER_ARGUMENTS: Final = ("x-dead-letter-exchange", "x-dead-letter-routing-key")


async def set_queue_arguments(
    node: NodeServer, vhost: str, name: str, arguments: dict[str, Any], reset: bool
) -> None:
    """None takes an argument away. With `reset`, those not named are as declared again."""
    command = ChangeQueueArguments(vhost, name, table_of(arguments), reset)
    # Here first, as a coordinator of an older release would not know the command.
    command.changed_queue(running(node).catalog)
    await change(node, command)


async def preview_queue_arguments(
    node: NodeServer, vhost: str, name: str, arguments: dict[str, Any], reset: bool
) -> Preview:
    catalog = running(node).catalog
    comparison = Comparison(node, await policies_of(catalog, vhost))
    changed = ChangeQueueArguments(vhost, name, table_of(arguments), reset).changed_queue(catalog)
    policy = comparison.add(require_queue(catalog, vhost, name), changed)
    preview = await preview_of(await comparison.effects())
    preview.warnings += _overruled(changed, policy)
    return preview


def check_may_change(
    session: VhostSession, name: str, arguments: dict[str, Any], reset: bool
) -> None:
    """The user needs what a declaration with the new arguments would."""
    session.check("configure", "queue", name)
    queue = session.find_queue(name)
    catalog = session.broker.catalog
    command = ChangeQueueArguments(session.vhost, name, table_of(arguments), reset)
    changed = command.changed_queue(catalog)
    before, after = (decode_table(arguments_in_force(each)) for each in (queue, changed))
    is_redirected = any(before.get(key) != after.get(key) for key in _DEAD_LETTER_ARGUMENTS)
    settings = catalog.settings_under(changed, catalog.policy_of(queue))
    # Where it dead-letters, a lower limit or TTL is enough to send its messages elsewhere.
    if is_redirected or settings.dead_letter_exchange is not None:
        session.check("read", "queue", name)
    if is_redirected and isinstance(target := after.get("x-dead-letter-exchange"), str):
        session.check("write", "exchange", target)


def _overruled(queue: Queue, policy: EffectivePolicy) -> list[str]:
    """The changes that would not count, or not in full, because of the queue's policies."""
    changes = decode_table(queue.changed_arguments)
    lines = []
    for name in filter(changes.__contains__, CHANGEABLE):
        asked, given = changes[name], policy.definition.get(name.removeprefix("x-"))
        if given is None or given == asked or (isinstance(given, int) and given < 0):
            continue
        is_capped = isinstance(asked, int) and given < asked
        if asked is None or is_capped or (name == "x-overflow" and queue.quorum):
            lines.append(f"A policy holds {name} at {given}.")
    return lines


ACTIONS: Final[tuple[Action, ...]] = (set_queue_arguments, preview_queue_arguments)
