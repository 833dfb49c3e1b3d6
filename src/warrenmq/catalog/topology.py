"""Commands that change exchanges, queues, bindings, and where queues live."""

from msgspec.structs import replace

from warrenmq.catalog.checks import (
    check_bind,
    check_exchange_declare,
    check_exchange_delete,
    check_queue_declare,
    check_unbind,
    normal_binding,
)
from warrenmq.catalog.draft import Command, Draft
from warrenmq.catalog.records import Binding, Exchange, Placement, Queue
from warrenmq.catalog.state import Catalog
from warrenmq.errors import NotFoundError, PreconditionFailedError


class DeclareExchange(Command, frozen=True):
    exchange: Exchange
    # Of its delayed messages.
    placement: Placement | None = None

    def apply(self, draft: Draft) -> None:
        if check_exchange_declare(draft.catalog, self.exchange) is None:
            draft.put(self.exchange)
            if self.placement is not None:
                draft.put(self.placement)


class DeleteExchange(Command, frozen=True):
    vhost: str
    name: str
    if_unused: bool = False

    def apply(self, draft: Draft) -> None:
        exchange = check_exchange_delete(draft.catalog, self.vhost, self.name, self.if_unused)
        if exchange is not None:
            _remove_bindings(draft, _remove_exchange(draft, exchange))


class DeclareQueue(Command, frozen=True):
    """If an equivalent queue has that name, it stays: look the queue up again afterwards."""

    queue: Queue
    # One for each partition, or just one.
    placements: tuple[Placement, ...]

    def apply(self, draft: Draft) -> None:
        if check_queue_declare(draft.catalog, self.queue) is None:
            draft.put(self.queue)
            for placement in self.placements:
                draft.put(placement)


class DeleteQueue(Command, frozen=True):
    queue_id: int
    # For a node that concluded by itself that the queue is due: what it knew must still be so.
    if_placement_version: int | None = None

    def apply(self, draft: Draft) -> None:
        queue = draft.catalog.queues_by_id.get(self.queue_id)
        if queue is None:
            return
        placements = draft.catalog.placements_of(queue)
        if self.if_placement_version not in (None, placements[0].version):
            return
        for placement in placements:
            draft.delete(placement)
        draft.delete(queue)
        _remove_bindings(draft, draft.catalog.bindings_to(queue.vhost, queue.name, to_queue=True))


def deletion_as_placed(catalog: Catalog, queue: Queue) -> DeleteQueue:
    return DeleteQueue(queue.id, catalog.placements[queue.id].version)


class Bind(Command, frozen=True):
    binding: Binding

    def apply(self, draft: Draft) -> None:
        if not check_bind(draft.catalog, self.binding):
            draft.put(normal_binding(self.binding))


class Unbind(Command, frozen=True):
    binding: Binding

    def apply(self, draft: Draft) -> None:
        if check_unbind(draft.catalog, self.binding):
            _remove_bindings(draft, [normal_binding(self.binding)])


class MovePlacement(Command, frozen=True):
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
        draft.put(self.placement)


class SetDrained(Command, frozen=True):
    node: str
    drained: bool

    def apply(self, draft: Draft) -> None:
        member = draft.catalog.members.get(self.node)
        if member is None:
            raise NotFoundError(f"{self.node} is not a member of the cluster")
        draft.put(replace(member, drained=self.drained))


def _remove_exchange(draft: Draft, exchange: Exchange) -> list[Binding]:
    """Returns the bindings that are left dangling."""
    draft.delete(exchange)
    if exchange.delay_id:
        draft.delete(draft.catalog.placements[exchange.delay_id])
    outgoing = draft.catalog.bindings_from(exchange.vhost, exchange.name)
    return outgoing + draft.catalog.bindings_to(exchange.vhost, exchange.name, to_queue=False)


def _remove_bindings(draft: Draft, bindings: list[Binding]) -> None:
    """An auto-delete exchange goes with its last binding, and may take others with it."""
    while bindings:
        binding = bindings.pop()
        draft.delete(binding)
        source = draft.catalog.exchanges.get((binding.vhost, binding.source))
        if source and source.auto_delete and not draft.catalog.is_source(source.vhost, source.name):
            bindings += _remove_exchange(draft, source)
