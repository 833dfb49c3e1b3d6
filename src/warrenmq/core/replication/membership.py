"""An operator's change to which machines hold a quorum queue.

It only records the choice. The leader then fills or drops the copy as it does for a policy, so
the in-sync set keeps its floor throughout, and a leader that is to go hands over first.
"""

# Interpreted: only an operator's command comes this way.

from msgspec.structs import replace

from warrenmq.core.catalog.machines import machine_of, machines_among
from warrenmq.core.catalog.records import Member, Placement, Queue
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.members.domains import spread
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.placing import Placer
from warrenmq.core.replication.succession import kept_running


def with_member(placer: Placer, queue: Queue, placement: Placement, node: str) -> Placement | None:
    """None if it is a member already."""
    members = machines_among(placer.wanted(queue, placement))
    if node in members:
        return None
    holder = placer.holder_on(node, queue, placement)
    return replace(
        placement,
        version=placement.version + 1,
        mirrors=tuple(sorted({*placement.mirrors, holder} - {placement.leader})),
        members=tuple(sorted([*members, node])),
    )


def without_member(
    placer: Placer, peers: Peers, queue: Queue, placement: Placement, node: str
) -> Placement | None:
    """None if it is no member, or only has yet to be dropped. Refuses to cost the majority."""
    members = placer.wanted(queue, placement)
    if node not in machines_among(members) and not holds_copy(placement, node):
        return None
    others = [name for name in members if machine_of(name) != node]
    if not others:
        raise PreconditionFailedError(f"{node} is its last member")
    whole = [name for name in placer.working(others) if kept_running(peers, placement, name)]
    if len(whole) < placer.floor(queue, len(others)):
        behind = ", ".join(name for name in others if name not in whole)
        raise PreconditionFailedError(
            f"without {node} it would have no majority; down or still catching up: {behind}"
        )
    machines = tuple(sorted(machines_among(others)))
    if placement.members == machines:
        return None
    return replace(placement, version=placement.version + 1, members=machines)


def with_stand_in(
    placer: Placer, queue: Queue, placement: Placement, node: str, able: list[Member]
) -> Placement | None:
    """The chosen members with another of `able` in place of `node`, if one is needed and free."""
    members = placement.members
    # A quorum of four, or six, survives no more failures than one of a member fewer.
    if node not in members or (len(members) > 2 and len(members) % 2 == 0):
        return None
    staying = [each for each in able if each.name in members and each.name != node]
    free = [each for each in able if each.name not in members]
    if not free:
        return None
    # In an order of the queue's own, so that the copies spread evenly.
    start = placement.queue_id % len(free)
    stand_in = spread(free[start:] + free[:start], 1, staying)[0].name
    holder = placer.holder_on(stand_in, queue, placement)
    return replace(
        placement,
        version=placement.version + 1,
        mirrors=tuple(sorted({*placement.mirrors, holder} - {placement.leader})),
        members=tuple(sorted({*members, stand_in} - {node})),
    )


def holds_copy(placement: Placement, node: str) -> bool:
    return node in machines_among([placement.leader, *placement.mirrors])
