"""Adding and removing the members of quorum queues and streams."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final, Literal

from warrenmq.admin.audit import audited
from warrenmq.admin.reach import Action, Row, change, running
from warrenmq.admin.slices import in_slices, sorted_in_slices
from warrenmq.core.catalog.checks import require_queue, require_vhost
from warrenmq.core.catalog.commands.topology import MovePlacement
from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.catalog.machines import cores_among, machine_of, machines_among
from warrenmq.core.catalog.parts import parts_of, title_of
from warrenmq.core.catalog.patterns import check_pattern
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import BrokerError, PreconditionFailedError, UnavailableError
from warrenmq.core.replication.membership import holds_copy, with_member, without_member
from warrenmq.core.replication.succession import kept_running
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

# A leader's hand-over pauses its queue for a moment, so only this many are under way at once.
_QUEUES_AT_ONCE: Final = 100
_PROGRESS_CHECK_SECONDS: Final = 0.05
# Far longer than a hand-over takes. The choice stands after it, and takes effect when it can.
_REMOVAL_SECONDS: Final = 60

_Step = Callable[[NodeServer, Queue, str], Awaitable[None]]


@audited("replica.added", "vhost", "name", "member")
async def add_member(node: NodeServer, vhost: str, name: str, member: str) -> None:
    """Returns once the node is a member. Its copy is then filled while the queue runs."""
    queue, member = _find(running(node), vhost, name), machine_of(member)
    _check_running(running(node), member)
    await _for_each_part(node, queue, member, _add)


@audited("replica.deleted", "vhost", "name", "member")
async def delete_member(node: NodeServer, vhost: str, name: str, member: str) -> None:
    """Returns once the queue no longer counts on the node's copy."""
    await _for_each_part(node, _find(running(node), vhost, name), machine_of(member), _remove)


@audited("replicas.grown", "member")
async def grow(
    node: NodeServer,
    member: str,
    strategy: Literal["all", "even"],
    vhost_pattern: str = "",
    queue_pattern: str = "",
) -> list[Row]:
    """With "even", only what has an even number of members. Returns each queue's result."""
    broker, member = running(node), machine_of(member)
    vhosts, names = check_pattern(vhost_pattern), check_pattern(queue_pattern)
    _check_running(broker, member)

    def is_due(part: Queue) -> bool:
        members = _members(broker, part)
        return member not in members and (strategy == "all" or len(members) % 2 == 0)

    async def add_if_due(node: NodeServer, part: Queue, member: str) -> None:
        if is_due(part):
            await _add(node, part, member)

    queues = await _quorum_queues(
        broker,
        lambda part, _: vhosts.matches(part.vhost) and names.matches(part.name) and is_due(part),
    )
    return await _for_each_queue(node, queues, member, add_if_due)


@audited("replicas.shrunk", "member")
async def shrink(node: NodeServer, member: str) -> list[Row]:
    """Take the node out of every quorum queue that can spare it. Returns each one's result."""
    member = machine_of(member)
    queues = await _quorum_queues(running(node), lambda _, placement: holds_copy(placement, member))
    return await _for_each_queue(node, queues, member, _remove)


async def syncing_replicas(node: NodeServer) -> list[Row]:
    """The quorum queues of which this node's copy is still being filled."""
    broker = running(node)

    def is_syncing(_: Queue, placement: Placement) -> bool:
        mirrors = cores_among(placement.mirrors, node.name)
        return not all(kept_running(broker.peers, placement, mirror) for mirror in mirrors)

    return [{"vhost": q.vhost, "name": q.name} for q in await _quorum_queues(broker, is_syncing)]


def _find(broker: RunningBroker, vhost: str, name: str) -> Queue:
    require_vhost(broker.catalog, vhost)
    queue = require_queue(broker.catalog, vhost, name)
    if not queue.kind.is_permanent:
        raise PreconditionFailedError(
            f"{queue_name(vhost, name)} is a classic queue, whose mirrors an ha-mode policy chooses"
        )
    return queue


def _check_running(broker: RunningBroker, member: str) -> None:
    if member not in broker.catalog.members:
        raise PreconditionFailedError(f"{member} is not a member of the cluster")
    if not broker.peers.is_up(member):
        raise PreconditionFailedError(f"{member} is not running")


def _members(broker: RunningBroker, part: Queue) -> set[str]:
    placement = broker.catalog.placements.get(part.id)
    return machines_among(broker.queues.placer.wanted(part, placement) if placement else ())


async def _quorum_queues(
    broker: RunningBroker, applies: Callable[[Queue, Placement], bool]
) -> list[Queue]:
    """Those that have a partition, or are a queue, to which the test applies."""
    catalog = broker.catalog
    found = {
        catalog.queues[part.vhost, part.name]
        async for part in in_slices(list(catalog.queues_by_id.values()))
        if part.kind.is_permanent
        and part.id in catalog.placements
        and applies(part, catalog.placements[part.id])
    }
    return await sorted_in_slices(list(found), lambda queue: (queue.vhost, queue.name))


async def _for_each_queue(
    node: NodeServer, queues: list[Queue], member: str, step: _Step
) -> list[Row]:
    async def attempt(queue: Queue) -> Row:
        result = "ok"
        try:
            await _for_each_part(node, queue, member, step)
        except BrokerError as error:
            result = f"error: {error}"
        size = len(_members(running(node), queue))
        return {"vhost": queue.vhost, "name": queue.name, "size": size, "result": result}

    rows: list[Row] = []
    for start in range(0, len(queues), _QUEUES_AT_ONCE):
        rows += await asyncio.gather(*map(attempt, queues[start : start + _QUEUES_AT_ONCE]))
    return rows


async def _for_each_part(node: NodeServer, queue: Queue, member: str, step: _Step) -> None:
    for part in parts_of(queue):
        try:
            await step(node, part, member)
        except BrokerError as error:
            raise type(error)(f"{title_of(part)}: {error}") from None


async def _add(node: NodeServer, part: Queue, member: str) -> None:
    broker = running(node)
    while placement := broker.catalog.placements.get(part.id):
        changed = with_member(broker.queues.placer, part, placement, member)
        if changed is None:
            return
        await _propose(node, changed)


async def _remove(node: NodeServer, part: Queue, member: str) -> None:
    broker = running(node)
    try:
        async with asyncio.timeout(_REMOVAL_SECONDS):
            while placement := broker.catalog.placements.get(part.id):
                placer = broker.queues.placer
                if changed := without_member(placer, broker.peers, part, placement, member):
                    await _propose(node, changed)
                elif holds_copy(placement, member):
                    await asyncio.sleep(_PROGRESS_CHECK_SECONDS)
                else:
                    return
    except TimeoutError:
        raise UnavailableError(f"{member} has not left yet, and may still do so") from None


async def _propose(node: NodeServer, placement: Placement) -> None:
    if running(node).catalog.level < LEVEL_0_2:
        raise PreconditionFailedError(f"choosing its members needs {NEEDS_UPGRADE}")
    try:
        await change(node, MovePlacement(placement))
    except PreconditionFailedError:
        # The placement has changed meanwhile, so the caller decides again on the new one.
        await asyncio.sleep(_PROGRESS_CHECK_SECONDS)


ACTIONS: Final[tuple[Action, ...]] = (add_member, delete_member, grow, shrink, syncing_replicas)
