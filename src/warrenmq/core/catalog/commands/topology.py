"""Commands that change exchanges, queues, bindings, and where queues live."""

from typing import Final

from msgspec.structs import replace

from warrenmq.core.catalog.checks import (
    check_bind,
    check_exchange_declare,
    check_exchange_delete,
    check_queue_declare,
    check_unbind,
    normal_binding,
    require_open_vhost,
)
from warrenmq.core.catalog.commands.deletions import (
    await_name,
    remove_binding,
    remove_exchange,
    remove_queue,
    unbind_beforehand,
)
from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.machines import cores_among, is_first_core
from warrenmq.core.catalog.records import Binding, Deletion, Exchange, Placement, Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import NotFoundError, PreconditionFailedError, UnavailableError

EVENT_EXCHANGE: Final = "amq.rabbitmq.event"


class DeclareExchange(Command, frozen=True, tag="DeclareExchange"):
    exchange: Exchange
    # Of its hidden queue.
    placement: Placement | None = None

    def apply(self, draft: Draft) -> None:
        if check_exchange_declare(draft.catalog, self.exchange) is None:
            await_name(draft.catalog, "exchange", self.exchange.vhost, self.exchange.name)
            draft.put(self.exchange)
            if self.placement is not None:
                _put_first_placement(draft, self.placement)


class DeclareEventExchange(Command, frozen=True, tag="DeclareEventExchange"):
    """Needs feature level 2."""

    vhost: str

    def apply(self, draft: Draft) -> None:
        require_open_vhost(draft.catalog, self.vhost)
        draft.put(Exchange(self.vhost, EVENT_EXCHANGE, "topic", internal=True))


class DeleteExchange(Command, frozen=True, tag="DeleteExchange"):
    vhost: str
    name: str
    if_unused: bool = False

    def apply(self, draft: Draft) -> None:
        if check_exchange_delete(draft.catalog, self.vhost, self.name, self.if_unused) is not None:
            unbind_beforehand(draft, Deletion("exchange", self.vhost, self.name))
            # One that is auto-delete may have gone with its bindings.
            if exchange := draft.catalog.exchanges.get((self.vhost, self.name)):
                remove_exchange(draft, exchange)

    def dependents(self, catalog: Catalog) -> int:
        return len(catalog.bindings_of(Deletion("exchange", self.vhost, self.name)))


class DeclareQueue(Command, frozen=True, tag="DeclareQueue"):
    """If an equivalent queue has that name, it stays: look the queue up again afterwards."""

    queue: Queue
    # One for each partition, or just one.
    placements: tuple[Placement, ...]

    def apply(self, draft: Draft) -> None:
        if check_queue_declare(draft.catalog, self.queue) is None:
            await_name(draft.catalog, "queue", self.queue.vhost, self.queue.name)
            draft.put(self.queue)
            for placement in self.placements:
                _put_first_placement(draft, placement)


class StoreQueue(Command, frozen=True, tag="StoreQueue"):
    """Stores a queue that its node has declared by itself. From level 2 on."""

    queue: Queue
    placement: Placement

    def apply(self, draft: Draft) -> None:
        catalog, queue = draft.catalog, self.queue
        require_open_vhost(catalog, queue.vhost)
        if self.placement.leader not in catalog.members:
            raise UnavailableError(f"{self.placement.leader} has left the cluster")
        if catalog.is_unstored(queue.id) or (queue.vhost, queue.name) not in catalog.queues:
            draft.store_queue(queue, self.placement)


def _put_first_placement(draft: Draft, placement: Placement) -> None:
    """A surplus core leaves as soon as it holds nothing, perhaps just before this arrives."""
    if not is_first_core(placement.leader) and placement.leader not in draft.catalog.members:
        raise UnavailableError(f"{placement.leader} has just left the cluster")
    draft.put(placement)


class DeleteQueue(Command, frozen=True, tag="DeleteQueue"):
    queue_id: int
    # For a node that concluded by itself that the queue is due: what it knew must still be so.
    if_placement_version: int | None = None

    def apply(self, draft: Draft) -> None:
        queue = draft.catalog.queues_by_id.get(self.queue_id)
        if queue is None:
            return
        if self.if_placement_version is None:
            unbind_beforehand(draft, Deletion("queue", queue.vhost, queue.name))
        elif self.if_placement_version != draft.catalog.placements[queue.id].version:
            return
        remove_queue(draft, queue)

    def dependents(self, catalog: Catalog) -> int:
        queue = catalog.queues_by_id.get(self.queue_id)
        return len(catalog.bindings_to(queue.vhost, queue.name, to_queue=True)) if queue else 0


def deletion_as_placed(catalog: Catalog, queue: Queue) -> DeleteQueue:
    return DeleteQueue(queue.id, catalog.placements[queue.id].version)


class Bind(Command, frozen=True, tag="Bind"):
    binding: Binding

    def apply(self, draft: Draft) -> None:
        if not check_bind(draft.catalog, self.binding):
            draft.put(normal_binding(self.binding))


class Unbind(Command, frozen=True, tag="Unbind"):
    binding: Binding

    def apply(self, draft: Draft) -> None:
        if check_unbind(draft.catalog, self.binding):
            remove_binding(draft, normal_binding(self.binding))


class MovePlacement(Command, frozen=True, tag="MovePlacement"):
    """Compare and swap: it succeeds only against the version just before its own."""

    placement: Placement

    def apply(self, draft: Draft) -> None:
        stored = draft.catalog.placements.get(self.placement.queue_id)
        if stored is None:
            raise PreconditionFailedError("the queue has been deleted")
        if stored.version != self.placement.version - 1:
            raise PreconditionFailedError(
                f"the queue's placement is at version {stored.version}, "
                f"not {self.placement.version - 1}"
            )
        for name, boot in self.placement.in_sync.items() - stored.in_sync.items():
            member = draft.catalog.members.get(name)
            # A leader that was frozen may still speak of a copy that has been wiped since.
            if member is not None and 0 < boot == member.lost_boot:
                raise PreconditionFailedError(f"{name} has lost its copy of the queue")
        draft.put(self.placement)


class SetDrained(Command, frozen=True, tag="SetDrained"):
    """For all the cores of the node's machine."""

    node: str
    drained: bool

    def apply(self, draft: Draft) -> None:
        members = draft.catalog.members
        if self.node not in members:
            raise NotFoundError(f"{self.node} is not a member of the cluster")
        for core in cores_among(members, self.node):
            draft.put(replace(members[core], drained=self.drained))
