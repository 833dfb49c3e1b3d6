"""Which nodes a queue should live on."""

from collections import Counter
from random import Random
from typing import Final

from msgspec.structs import replace

from warrenmq.catalog.draft import Draft
from warrenmq.catalog.queue_settings import in_sync_floor
from warrenmq.catalog.records import Placement, Queue
from warrenmq.catalog.state import Catalog, Change
from warrenmq.catalog.topology import DeleteQueue
from warrenmq.members.peers import Peers

# With `ha-mode: exactly`, a mirror that is down this long gives its place to a spare node.
# A restart is usually quicker, and then only what it missed is copied.
REPLACE_AFTER_MS: Final = 10_000
# In place of a boot in the in-sync set: the member holds every persistent message, at most.
UNKNOWN_BOOT: Final = 0
# Far more changes of leader than a disc node's copy of the catalog can have missed.
_UNSEEN_EPOCHS: Final = 1_000


class Placer:
    def __init__(self, catalog: Catalog, peers: Peers, random: Random) -> None:
        self._catalog = catalog
        self._peers = peers
        self._random = random
        self._leading: Counter[str] = Counter()
        self._holding: Counter[str] = Counter()
        self._count([(None, placement) for placement in catalog.placements.values()])
        catalog.watch(self._count)

    def place(self, queue: Queue) -> Placement:
        peers = self._peers
        alone = Placement(queue.id, 1, 1, self._first_leader(queue), {})
        replicas = self.wanted(queue, alone)
        up = [node for node in replicas if peers.is_up(node)]
        down = [node for node in replicas if not peers.is_up(node)]
        members = up + down[: max(0, self.floor(queue, len(replicas)) - len(up))]
        return replace(
            alone,
            in_sync={node: peers.boot_of(node) for node in members},
            mirrors=tuple(node for node in replicas if node != alone.leader),
        )

    def wanted(self, queue: Queue, placement: Placement) -> list[str]:
        """The nodes that should hold the queue. The leader is missing only if it must move."""
        settings = self._catalog.settings_of(queue)
        if settings.ha_mode == "all":
            return sorted(self._catalog.members)
        if settings.ha_mode == "exactly":
            ranked = sorted(self._members(queue), key=lambda node: self._rank(node, placement))
            return sorted(ranked[: settings.ha_count])
        named = sorted({node for node in settings.ha_nodes if node in self._catalog.members})
        if any(self._peers.is_up(node) for node in named):
            return named
        return sorted({placement.leader, *named})

    def floor(self, queue: Queue, replicas: int) -> int:
        """The size below which the in-sync set never shrinks."""
        return in_sync_floor(queue, self._catalog.settings_of(queue), replicas)

    def willing(self, nodes: list[str]) -> list[str]:
        """Those that are not drained."""
        members = self._catalog.members
        return [node for node in nodes if node in members and not members[node].drained]

    def _first_leader(self, queue: Queue) -> str:
        me = self._peers.name
        if queue.owner is not None:
            return me
        settings = self._catalog.settings_of(queue)
        up = [node for node in self._members(queue) if self._peers.is_up(node)] or [me]
        candidates = [node for node in up if node in settings.ha_nodes] or up
        candidates = self.willing(candidates) or candidates
        locator = settings.locator
        if locator == "random":
            return self._random.choice(candidates)
        if locator == "client-local" and me in candidates:
            return me
        return min(candidates, key=lambda node: self._leading[node])

    def _members(self, queue: Queue) -> list[str]:
        """In an order of the queue's own, so that ties spread evenly."""
        members = sorted(self._catalog.members)
        start = queue.id % len(members) if members else 0
        return members[start:] + members[:start]

    def _rank(self, node: str, placement: Placement) -> tuple[int, int]:
        holds = node in placement.mirrors
        if node == placement.leader:
            return 0, 0
        if holds and self._peers.down_for_ms(node) < REPLACE_AFTER_MS:
            return (1 if node in placement.in_sync else 2), 0
        if self._peers.is_up(node):
            return 3, self._holding[node]
        return (4 if holds else 5), 0

    def _count(self, changes: list[Change]) -> None:
        for change in changes:
            for record, step in zip(change, (-1, 1), strict=True):
                if isinstance(record, Placement):
                    self._leading[record.leader] += step
                    for node in (record.leader, *record.mirrors):
                        self._holding[node] += step


def past_unseen_epochs(placement: Placement) -> Placement:
    """For a forced recovery. Replicas refuse older epochs, and an epoch must never be reused."""
    return replace(placement, epoch=placement.epoch + _UNSEEN_EPOCHS)


def forget_node(draft: Draft, node: str) -> None:
    """Take a node that is gone for good out of every placement.

    This is the operator's choice to go on without its data: where it was the last member of an
    in-sync set the stale mirrors take its place, and a queue that lived only there is deleted.
    """
    for placement in list(draft.catalog.placements.values()):
        if node != placement.leader and node not in placement.mirrors:
            continue
        leader = "" if placement.leader == node else placement.leader
        mirrors = tuple(mirror for mirror in placement.mirrors if mirror != node)
        in_sync = {member: boot for member, boot in placement.in_sync.items() if member != node}
        if not leader and not mirrors:
            DeleteQueue(placement.queue_id).apply(draft)
            continue
        in_sync = in_sync or dict.fromkeys(mirrors, UNKNOWN_BOOT)
        version = placement.version + 1
        draft.put(Placement(placement.queue_id, version, placement.epoch, leader, in_sync, mirrors))
