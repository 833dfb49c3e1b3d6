"""Pure functions that decide who should lead a queue, and who belongs in its in-sync set.

Timeouts here decide when to act. What keeps a wrong guess safe is that every result is proposed
on one version of the placement.
"""

from typing import Final

from msgspec.structs import replace

from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.members.endings import ABANDON_AFTER_MS
from warrenmq.core.members.peers import Peers, Reachability
from warrenmq.core.members.placing import LOST

# In place of a boot in the in-sync set: the member has found its copy damaged.
DAMAGED: Final = -1

# A link that merely broke is back well within this time.
LINK_GRACE_MS: Final = 300
# How long restarted members wait for a silent one, which may still have the transient messages.
RUNNING_GRACE_MS: Final = 10_000


def is_down(peers: Peers, node: str, silent_ms: int = LINK_GRACE_MS) -> bool:
    """A quick guess, for steps that lose nothing if the node turns out to be running."""
    return peers.reach(node) is Reachability.DEAD or peers.down_for_ms(node) >= silent_ms


def is_gone(peers: Peers, node: str, silent_ms: int) -> bool:
    """For steps that give something up: its messages, its consumers, or waiting for it."""
    return peers.has_ended(node) or peers.down_for_ms(node) >= silent_ms


def kept_running(peers: Peers, placement: Placement, node: str) -> bool:
    """Whether a member is up and has not restarted since it was last whole."""
    return peers.is_up(node) and peers.boot_of(node) == placement.in_sync.get(node)


def needs_leader(peers: Peers, placement: Placement) -> bool:
    leader = placement.leader
    if peers.is_up(leader):
        return not kept_running(peers, placement, leader)
    return not leader or is_down(peers, leader)


def eligible(placement: Placement) -> list[str]:
    """The members that hold the queue. Lost copies count only where no other is left at all."""
    kept = [node for node, boot in placement.in_sync.items() if boot != LOST]
    stale = {placement.leader, *placement.mirrors} - {"", *placement.in_sync}
    return kept if kept or stale else list(placement.in_sync)


def successors(peers: Peers, queue: Queue, placement: Placement) -> list[str]:
    """The members that may take over now, in an order that spreads queues over the nodes."""
    members = sorted(eligible(placement))
    start = queue.id % max(1, len(members))
    members = members[start:] + members[:start]
    intact = [node for node in members if placement.in_sync[node] != DAMAGED] or members
    running = [node for node in intact if kept_running(peers, placement, node)]
    if running:
        return running
    up = [node for node in intact if peers.is_up(node)]
    if not is_durable(queue):
        # A restart has emptied the others, and the queue goes with them.
        return [node for node in up if placement.in_sync[node] == DAMAGED]
    if all(node in up or is_gone(peers, node, RUNNING_GRACE_MS) for node in intact):
        return up
    return []


def stale_successors(peers: Peers, placement: Placement) -> list[str]:
    """For `ha-promote-on-failure: always`, once no member is left."""
    if all(is_gone(peers, node, RUNNING_GRACE_MS) for node in eligible(placement)):
        return [n for n in placement.mirrors if peers.is_up(n) and n not in placement.in_sync]
    return []


def is_durable(queue: Queue) -> bool:
    return queue.durable and queue.owner is None


def is_abandoned(peers: Peers, queue: Queue, placement: Placement, promote_stale: bool) -> bool:
    """Whether a queue that does not outlive its nodes has outlived them."""
    if is_durable(queue):
        return False
    for node, boot in placement.in_sync.items():
        if peers.is_up(node):
            if boot in (peers.boot_of(node), DAMAGED):
                return False
        elif not peers.has_ended(node) and peers.unheard_for_ms(node) < ABANDON_AFTER_MS:
            return False
    return not (promote_stale and stale_successors(peers, placement))


def lost_copies(in_sync: dict[str, int]) -> list[str]:
    return [node for node, boot in in_sync.items() if boot == LOST]


def led_by(placement: Placement, leader: str, in_sync: dict[str, int], epoch: int) -> Placement:
    others = {placement.leader, *placement.mirrors} - {leader, ""}
    return replace(
        placement,
        version=placement.version + 1,
        epoch=epoch,
        leader=leader,
        in_sync=in_sync,
        mirrors=tuple(sorted(others)),
        moving_to="",
    )
