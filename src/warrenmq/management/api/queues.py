"""Queues."""

from functools import partial
from typing import Any, Final, Literal

from aiohttp import web
from msgspec import Struct

from warrenmq.admin import queues
from warrenmq.admin.reach import Row
from warrenmq.admin.requests import authorized, perform
from warrenmq.admin.slices import in_slices
from warrenmq.admin.statistics.observer import ClusterFigures
from warrenmq.admin.values import plain_table, table_of
from warrenmq.core.broker.queue_requests import DeclaredQueue
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.management.api.connections import consumer_rows
from warrenmq.management.api.copies import copies_row, part_row
from warrenmq.management.api.figures import add_samples, message_stats
from warrenmq.management.call import Call, existing, stored
from warrenmq.management.errors import bad_request
from warrenmq.management.listing import lazy_listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, MANAGEMENT

routes: Final = HttpRoutes()


class _QueueBody(Struct):
    durable: bool = False
    auto_delete: bool = False
    arguments: dict[str, Any] = {}
    node: str = ""


class _Action(Struct):
    action: Literal["sync", "cancel_sync"]


@routes(MANAGEMENT, "GET", "queues", "queues/detailed", "queues/{vhost}")
async def list_queues(call: Call) -> object:
    # Listed first, so that the figures are no older than any queue and its leader.
    listed = await visible_queues(call)
    if call.pattern == "queues/detailed" and "detailed" in call.vhosts():
        listed = [each for each in listed if each[0].vhost == "detailed"]
    snapshot = await call.snapshot()
    return await lazy_listing(
        call, listed, lambda each: each[0].name, lambda each: queue_row(call, snapshot, *each)
    )


@routes(MANAGEMENT, "GET", "queues/{vhost}/{name}")
async def get_queue(call: Call) -> Row:
    queue = _find(call)
    placements = call.catalog.placements_of(queue)
    snapshot = await call.snapshot()
    row = queue_row(call, snapshot, queue, placements)
    # There may be thousands, and the web UI asks every second.
    lists_consumers = not call.flag("disable_consumer_details")
    consumers = []
    if any(placement.leader in snapshot.nodes for placement in placements):
        # Autoscalers and scripts act on these counts, so they are the leader's of this moment.
        status = await queues.status_of(call.broker, queue)
        row |= queues.counts_of(status) | queues.suspension_of(placements, snapshot.suspensions)
        if status is not None and status.consumers and lists_consumers:
            consumers = await consumer_rows(call)
    add_samples(call, queue.id, row, row.get("message_stats"))
    if lists_consumers:
        own = [each for each in consumers if each["queue"]["name"] == queue.name]
        exclusive = (each["consumer_tag"] for each in own if each["exclusive"])
        row |= {"consumer_details": own, "exclusive_consumer_tag": next(exclusive, None)}
    return with_columns(call, row | {"incoming": [], "deliveries": []})


@routes(MANAGEMENT, "GET", "queues/quorum/{vhost}/{name}/status")
async def list_replicas(call: Call) -> list[Row]:
    """In the words of RabbitMQ's Raft. A replica that is not in sync cannot be elected."""
    snapshot, queue = await call.snapshot(), _find(call)
    row = copies_row(call, snapshot, queue, call.catalog.placements_of(queue))
    states = dict.fromkeys(row["mirrors"], "follower") | {row["leader"]: "leader"}
    in_sync = (row["leader"], *row["synchronised_mirrors"])
    return [
        {
            "Node Name": node,
            "Raft State": state if call.broker.peers.is_up(node) else "noproc",
            "Membership": "voter" if node in in_sync else "promotable",
            "Term": row["epoch"],
        }
        for node, state in sorted(states.items())
    ]


@routes(MANAGEMENT, "PUT", "queues/{vhost}/{name}")
async def declare_queue(call: Call) -> web.Response:
    given = call.body(_QueueBody)
    arguments = table_of(given.arguments)
    declare = partial(
        call.session.declare_queue,
        call.name,
        given.durable,
        given.auto_delete,
        arguments,
        leader=given.node,
    )
    declared: DeclaredQueue = await perform(declare)
    return stored(declared.is_new)


@routes(MANAGEMENT, "DELETE", "queues/{vhost}/{name}")
async def delete_queue(call: Call) -> None:
    _find(call)
    await authorized(lambda: call.session.check("configure", "queue", call.name))
    call.session.find_queue(call.name)
    # As an operator, who may also delete a queue that is down.
    if_empty, if_unused = call.flag("if-empty"), call.flag("if-unused")
    await queues.delete_queue(call.node, call.vhost, call.name, if_empty, if_unused)


@routes(MANAGEMENT, "DELETE", "queues/{vhost}/{name}/contents")
async def purge_queue(call: Call) -> None:
    await perform(partial(call.session.purge_queue, call.name))


@routes(ADMINISTRATOR, "POST", "queues/{vhost}/{name}/actions")
async def act_on_queue(call: Call) -> None:
    """A mirror that is behind is being filled already, so "sync" has nothing to start."""
    _find(call)
    if call.body(_Action).action == "cancel_sync":
        raise bad_request("mirrors catch up while the queue runs, and that cannot be cancelled")


async def visible_queues(call: Call) -> list[tuple[Queue, list[Placement]]]:
    catalog = call.catalog
    return [
        (queue, catalog.placements_of(queue))
        for by_name in map(catalog.queues_in, call.vhosts())
        async for name in in_slices(sorted(by_name))
        if (queue := by_name.get(name)) is not None and queue.id in catalog.queues_by_id
    ]


def queue_row(
    call: Call, snapshot: ClusterFigures, queue: Queue, placements: list[Placement]
) -> Row:
    """A queue whose leader does not answer has the state "down", and no counts.

    While it fails over, it keeps the lengths that were last seen.
    """
    policy, status = call.catalog.policy_of(queue), snapshot.status_of_whole(placements)
    arguments = plain_table(queue.arguments)
    if queue.kind.type != "classic":
        arguments["x-queue-type"] = queue.kind.type
    row: Row = {
        "name": queue.name,
        "vhost": queue.vhost,
        "type": queue.kind.type,
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "exclusive": queue.owner is not None,
        "arguments": arguments,
        "policy": policy.policy or None,
        "operator_policy": policy.operator_policy or None,
        "effective_policy_definition": policy.definition,
        **copies_row(call, snapshot, queue, placements),
        **queues.counts_of(status),
        **queues.suspension_of(placements, snapshot.suspensions),
        **message_stats(snapshot, ("queue", queue.id)),
    }
    if snapshot.knows_lengths(placements):
        row |= snapshot.lengths(placements)
    if status is not None:
        row["single_active_consumer_tag"] = queues.active_consumer_of(status)
        row["catching_up"] = status.catching_up
    if queue.changed_arguments:
        # Apart from `arguments`, as a tool that found those changed would replace the queue.
        row["changed_arguments"] = plain_table(queue.changed_arguments)
    if queue.partitions:
        row["partitions"] = [part_row(call, snapshot, queue, each) for each in placements]
    return row


def _find(call: Call) -> Queue:
    return existing(call.catalog.queues, (call.vhost, call.name))
