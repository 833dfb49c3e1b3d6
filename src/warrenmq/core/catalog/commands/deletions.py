"""Deleting a vhost, an exchange or a queue, with all that depends on it, in bounded steps.

What fits one step is one transaction. For more, from level 0.2 on, the first transaction records a
`Deletion` and the coordinator clears up after it, whoever asked and whatever fails. Release 0.1.0
cannot read that record, so below that level the dependents go first and their subject last.
"""

from collections.abc import Iterator

from warrenmq.core.catalog.draft import Draft
from warrenmq.core.catalog.errors import UnfinishedError
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import Binding, Deletion, Exchange, Queue, Record, Vhost
from warrenmq.core.catalog.state import Catalog


def must_leave_rest(draft: Draft) -> bool:
    """Whether this step is over, and a `Deletion` may stand for the rest."""
    return not draft.has_room() and draft.catalog.level >= LEVEL_0_2


def await_name(catalog: Catalog, kind: str, vhost: str, name: str) -> None:
    """A new queue or exchange must not inherit the bindings of a deleted one."""
    if Deletion(kind, vhost, name) in catalog.deletions:
        raise UnfinishedError(f"{kind} '{name}' in vhost '{vhost}' is still being deleted")


def remove_queue(draft: Draft, queue: Queue) -> None:
    for placement in draft.catalog.placements_of(queue):
        draft.delete(placement)
    draft.delete(queue)
    clear_bindings(draft, [Deletion("queue", queue.vhost, queue.name)])


def remove_exchange(draft: Draft, exchange: Exchange) -> None:
    clear_bindings(draft, [_remove_exchange_alone(draft, exchange)])


def remove_binding(draft: Draft, binding: Binding) -> None:
    clear_bindings(draft, _unbind(draft, binding))


def unbind_beforehand(draft: Draft, subject: Deletion) -> None:
    """Below level 0.2, take steps until the subject's bindings are gone."""
    if draft.catalog.level < LEVEL_0_2:
        for binding in draft.catalog.bindings_of(subject):
            draft.require_room()
            remove_binding(draft, binding)


def clear_bindings(draft: Draft, deleted: list[Deletion]) -> None:
    """Remove the bindings of queues and exchanges that are gone."""
    while deleted:
        current = deleted.pop()
        for binding in draft.catalog.bindings_of(current):
            if must_leave_rest(draft):
                for each in (current, *deleted):
                    draft.put(each)
                return
            deleted += _unbind(draft, binding)
        if current in draft.catalog.deletions:
            draft.delete(current)


def remove_vhost(draft: Draft, vhost: Vhost) -> None:
    deletion = Deletion("vhost", vhost.name, "")
    for records in _contents_of(draft.catalog, vhost.name):
        if must_leave_rest(draft):
            draft.put(deletion)
            return
        draft.require_room()
        for record in records:
            draft.delete(record)
    draft.delete(vhost)
    draft.delete(deletion)


def _contents_of(catalog: Catalog, vhost: str) -> Iterator[list[Record]]:
    """In groups that go together, and an order that leaves a sound catalog after each.

    As in RabbitMQ the permissions go first, so that clients stop adding to the rest.
    """
    for grants in (catalog.permissions.values(), catalog.topic_permissions.values()):
        for grant in [each for each in grants if each.vhost == vhost]:
            yield [grant]
    for parameters in list(catalog.parameters.values()):
        for parameter in [each for each in parameters.values() if each.vhost == vhost]:
            yield [parameter]
    for bridge in [each for each in catalog.bridge_placements.values() if each.vhost == vhost]:
        yield [bridge]
    for progress in [each for each in catalog.shovel_progress.values() if each.vhost == vhost]:
        yield [progress]
    for source in catalog.sources_in(vhost):
        for binding in catalog.bindings_of(Deletion("exchange", vhost, source)):
            yield [binding]
    for queue in list(catalog.queues_in(vhost).values()):
        yield [*catalog.placements_of(queue), queue]
    built_in: list[Record] = []
    for exchange in [each for each in catalog.exchanges.values() if each.vhost == vhost]:
        if not exchange.name or exchange.name.startswith("amq."):
            built_in.append(exchange)
        elif exchange.queue_id:
            yield [catalog.placements[exchange.queue_id], exchange]
        else:
            yield [exchange]
    for policy in list(catalog.policies.get(vhost, {}).values()):
        yield [policy]
    yield built_in


def _unbind(draft: Draft, binding: Binding) -> list[Deletion]:
    """An auto-delete exchange goes with its last binding, and is then returned."""
    draft.delete(binding)
    source = draft.catalog.exchanges.get((binding.vhost, binding.source))
    if source and source.auto_delete and not draft.catalog.is_source(source.vhost, source.name):
        return [_remove_exchange_alone(draft, source)]
    return []


def _remove_exchange_alone(draft: Draft, exchange: Exchange) -> Deletion:
    draft.delete(exchange)
    if exchange.queue_id:
        draft.delete(draft.catalog.placements[exchange.queue_id])
    return Deletion("exchange", exchange.vhost, exchange.name)
