"""The plan of a migration: what will move and what cannot. Making it changes nothing."""

from dataclasses import dataclass, field
from typing import Final

from warrenmq.admin.definitions.format import Definitions, ParameterEntry
from warrenmq.admin.migration.format import DefinitionsResult, Remark
from warrenmq.client.errors import RefusedError
from warrenmq.client.requests import QueueDepth
from warrenmq.core.catalog.patterns import STEPS_MAX, compile_pattern
from warrenmq.core.catalog.wording import exchange_name, queue_name
from warrenmq.migration.choices import MigrationChoices
from warrenmq.migration.definitions import (
    keep_quorum_defaults,
    leave_out_guest,
    link_name,
    not_handed_over,
    read_definitions,
    take_out_links,
)
from warrenmq.migration.source import SourceBroker, SourceQueue
from warrenmq.migration.target import TargetCluster

_LINK_NOTE: Final = "it is removed from the source once it runs on the target"
_STREAM_NOTE: Final = (
    "a run in one step copies what earlier runs have not, and the source keeps it all; on the "
    "target it has offsets of its own, and none of the source's stored offsets or publishers' ids"
)


@dataclass
class MigrationPlan:
    definitions: Definitions
    imported: DefinitionsResult
    # The shovels and federation upstreams to hand over, which are not among `definitions`.
    links: list[ParameterEntry]
    # The only one to migrate, if one is chosen.
    vhost: str | None
    # The queues whose messages can move, with how many each has now.
    moves: list[tuple[SourceQueue, int]] = field(default_factory=list)
    # Why the messages of each other queue cannot.
    obstacles: dict[tuple[str, str], str] = field(default_factory=dict)
    definitions_left: list[Remark] = field(default_factory=list)
    messages_left: list[Remark] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)

    @property
    def messages(self) -> int:
        return sum(count for _, count in self.moves)

    @property
    def left(self) -> list[Remark]:
        return self.definitions_left + self.messages_left


async def make_plan(
    source: SourceBroker, target: TargetCluster, choices: MigrationChoices
) -> MigrationPlan:
    vhost = choices.vhost
    definitions = await read_definitions(source, vhost)
    notes = [] if choices.adds_guest else await leave_out_guest(definitions, target.node)
    staying = [] if choices.hands_over_links else take_out_links(definitions)
    queues = await source.queues(vhost)
    listed = {queue.key: queue for queue in queues}
    for entry in definitions.queues:
        if queue := listed.get((entry.vhost or "", entry.name)):
            # An export does not always say of which type a queue is.
            entry.type = queue.type
            notes += keep_quorum_defaults(entry, queue, source.overview)
    exported = {(entry.vhost, entry.name) for entry in definitions.queues}
    imported = await target.import_definitions(definitions, dry_run=True)
    links = take_out_links(definitions)
    plan = MigrationPlan(definitions, imported, links, vhost, notes=notes + imported.notes)
    plan.notes += [Remark(link_name(link), _LINK_NOTE) for link in links]
    plan.definitions_left += imported.left_out + [not_handed_over(link) for link in staying]
    copied = set(imported.queues)
    user = source.url.user
    readable = {each.vhost: each.read for each in definitions.permissions if each.user == user}
    for queue in queues:
        if queue.key not in exported:
            reason = "it is exclusive to a connection" if queue.exclusive else "it is not exported"
            plan.definitions_left.append(Remark(queue_name(*queue.key), reason))
        if queue.key not in copied:
            _leave_behind(plan, queue, queue.messages_ready, "the queue is not carried over")
        elif not queue.is_movable and queue.type != "stream":
            reason = f"the messages of a {queue.type} are not moved"
            _leave_behind(plan, queue, queue.messages_ready, reason)
        else:
            await _plan_queue(plan, source, queue, readable.get(queue.vhost))
    delayed, uncounted = await delayed_messages(source, vhost)
    plan.messages_left += delayed
    plan.notes += uncounted
    return plan


async def delayed_messages(
    source: SourceBroker, vhost: str | None
) -> tuple[list[Remark], list[Remark]]:
    """The exchanges that are known to hold messages back, and those that may."""
    reason = "delayed messages cannot be read out: run again once they are due"
    exchanges = await source.delaying_exchanges(vhost)
    known = [
        Remark(
            f"{counted(each.messages_delayed)} in {exchange_name(each.vhost, each.name)}", reason
        )
        for each in exchanges
        if each.messages_delayed
    ]
    unknown = [each for each in exchanges if each.messages_delayed is None]
    return known, [Remark(exchange_name(each.vhost, each.name), reason) for each in unknown]


def counted(count: int | None) -> str:
    return "any messages" if count is None else f"{count:,} message{'' if count == 1 else 's'}"


def ready_in(queue: SourceQueue, count: int | None, reason: str) -> list[Remark]:
    return [] if count == 0 else [Remark(f"{counted(count)} in {queue_name(*queue.key)}", reason)]


def unacknowledged_in(queue: SourceQueue, may_be_held: bool) -> list[Remark]:
    """`may_be_held` is for a source that gives no count."""
    if queue.messages_unacknowledged is None:
        reason = "the source does not say whether its clients hold some unacknowledged"
        return ready_in(queue, None if may_be_held else 0, reason)
    reason = "the source's consumers hold them unacknowledged"
    return ready_in(queue, queue.messages_unacknowledged, reason)


async def _plan_queue(
    plan: MigrationPlan, source: SourceBroker, queue: SourceQueue, read: str | None
) -> None:
    try:
        await source.connection(queue.vhost)
        # Asking the queue itself would put off its expiry.
        expires = queue.has_setting("expires")
        depth = (
            QueueDepth(queue.messages_ready or 0, 0) if expires else await source.depth_of(queue)
        )
    except RefusedError as error:
        _leave_behind(plan, queue, queue.messages_ready, str(error))
        return
    if read is not None and not _may_match(read, queue.name):
        reason = f"user '{source.url.user}' may not read it on the source"
        _leave_behind(plan, queue, depth.ready, reason)
    elif queue.vhost in plan.imported.closed_vhosts:
        reason = "the target's user may not write to amq.default in that vhost"
        _leave_behind(plan, queue, depth.ready, reason)
    elif queue.type == "stream":
        plan.moves.append((queue, depth.ready))
        plan.notes.append(Remark(queue_name(*queue.key), _STREAM_NOTE))
    else:
        plan.moves.append((queue, depth.ready))
        if depth.consumers:
            plan.messages_left += unacknowledged_in(queue, True)
        plan.notes += [Remark(queue_name(*queue.key), text) for text in _cautions(queue, depth)]


def _cautions(queue: SourceQueue, depth: QueueDepth) -> list[str]:
    cautions = {
        "it has consumers on the source, which compete for its messages": depth.consumers,
        # For some seconds the statistics still show what an earlier run held.
        "it had unacknowledged messages a moment ago, which stay while a client holds them": (
            queue.messages_unacknowledged and not depth.consumers
        ),
        "it has a delivery limit, against which a run that is killed counts once": depth.ready
        and queue.has_delivery_limit,
        "its messages' time to live starts again on the target": depth.ready
        and queue.has_setting("message-ttl"),
        "it expires on the target too, with its messages, unless it is used": depth.ready
        and queue.has_setting("expires"),
    }
    return [text for text, applies in cautions.items() if applies]


def _leave_behind(plan: MigrationPlan, queue: SourceQueue, ready: int | None, reason: str) -> None:
    plan.obstacles[queue.key] = reason
    plan.messages_left += ready_in(queue, ready, reason) + unacknowledged_in(queue, False)


def _may_match(pattern: str, name: str) -> bool:
    compiled = compile_pattern(pattern or "^$")
    # Where this side cannot tell, RabbitMQ has the last word.
    return bool(compiled.problem) or compiled.search(name, STEPS_MAX) is not False
