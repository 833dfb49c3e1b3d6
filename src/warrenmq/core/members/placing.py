"""Queue placement: chooses the nodes that lead and mirror each queue.

Copies are counted by machine. Two cores of one hold a queue only while it moves between them.
"""

from collections import Counter, deque
from random import Random
from typing import Final

from msgspec.structs import replace

from warrenmq.core.catalog.commands.deletions import must_leave_rest, remove_queue
from warrenmq.core.catalog.commands.topology import DeclareExchange, DeclareQueue
from warrenmq.core.catalog.draft import Draft
from warrenmq.core.catalog.machines import (
    core_number,
    cores_among,
    is_first_core,
    machine_of,
    machines_among,
)
from warrenmq.core.catalog.parts import DELAYED, RECENT_HISTORY, hidden_queue_of, parts_of
from warrenmq.core.catalog.records import Deletion, Exchange, Member, Placement, Queue
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.members.domains import fullest_zone, spread
from warrenmq.core.members.peers import Peers

# With `ha-mode: exactly`, a mirror that is down this long gives its place to a spare node.
# A restart is usually quicker, and then only what it missed is copied.
REPLACE_AFTER_MS: Final = 10_000
# In place of a boot in the in-sync set: the member holds every persistent message, at most.
UNKNOWN_BOOT: Final = 0
# Likewise: the member's node has lost its data folder, so it holds nothing. From level 2 on.
LOST: Final = -2
# Far more changes of leader than a disc node's copy of the catalog can have missed.
_UNSEEN_EPOCHS: Final = 1_000
_QUEUE_ID_BITS: Final = 62
# From this rank on, a node can neither take a copy nor is expected back soon.
_AWAY_RANK: Final = 4


class Placer:
    def __init__(self, catalog: Catalog, peers: Peers, random: Random) -> None:
        self._catalog = catalog
        self._peers = peers
        self._random = random
        # The nodes that are up but whose disks do not answer, each with for how many ms.
        self.hung: dict[str, int] = {}
        self._leading: Counter[str] = Counter()
        self._holding: Counter[str] = Counter()
        # Given out since the last placement was committed, so not yet counted in `_leading`.
        self._dealt: Counter[str] = Counter()
        # For each machine that has, or is to have, several cores: those that are not surplus.
        self._staying: dict[str, list[str]] = {}
        self._list_staying_cores()
        self._count([(None, placement) for placement in catalog.placements.values()])
        catalog.watch(self._count)

    def new_id(self) -> int:
        return self._random.getrandbits(_QUEUE_ID_BITS)

    def declare_queue(self, queue: Queue, leader: str = "") -> DeclareQueue:
        """Partitions are dealt out to the nodes in turn, each mirrored on those that come next."""
        candidates = self.leaders_for(queue)
        first = leader or self._locate(queue, candidates)
        others = sorted(set(candidates) - {first}, key=lambda node: (self._leading[node], node))
        ring = deque(_machines_in_turn([first, *others]))
        spread = self._catalog.settings_of(queue).ha_count if queue.partitions else 0
        placements = []
        for part in parts_of(queue):
            placements.append(self._place(part, ring[0], tuple(ring)[1:spread]))
            ring.rotate(-1)
        return DeclareQueue(queue, tuple(placements))

    def declare_exchange(self, exchange: Exchange) -> DeclareExchange:
        if exchange.kind not in (DELAYED, RECENT_HISTORY):
            return DeclareExchange(exchange)
        exchange = replace(exchange, queue_id=self.new_id())
        return DeclareExchange(
            exchange, self.declare_queue(hidden_queue_of(exchange)).placements[0]
        )

    def empty_placement(self, part: Queue, lost: Placement) -> Placement:
        """A new, empty placement for a partition whose messages went with its nodes."""
        leader = min(self.leaders_for(part), key=lambda node: self._leading[node])
        in_sync = {leader: self._peers.boot_of(leader)}
        return Placement(part.id, lost.version + 1, lost.epoch + 1, leader, in_sync)

    def leaders_for(self, queue: Queue) -> list[str]:
        """The nodes that could lead a new copy of the queue."""
        me = self._peers.name
        if queue.owner is not None:
            return [me]
        named = self._named(queue)
        staying = [node for node in self._members(queue) if not self.is_surplus(node)]
        up = [node for node in staying if self._peers.is_up(node)] or [me]
        candidates = [node for node in up if machine_of(node) in named] or up
        return self.eligible(candidates) or self.working(candidates) or candidates

    def wanted(self, queue: Queue, placement: Placement) -> list[str]:
        """The nodes that should hold the queue. The leader is missing only if it must move."""
        if chosen := [node for node in placement.members if node in self._catalog.members]:
            return [self.holder_on(machine, queue, placement) for machine in chosen]
        settings = self._catalog.settings_of(queue)
        if settings.ha_mode == "all":
            return sorted(self._holders(list(self._catalog.members), queue, placement))
        if settings.ha_mode == "exactly":
            holders = self._holders(self._members(queue), queue, placement)
            ranked = sorted(holders, key=lambda node: self._rank(node, placement))
            return sorted(self._spread(ranked, settings.ha_count, placement))
        machines = [m for m in machines_among(settings.ha_nodes) if m in self._catalog.members]
        named = sorted(self._holders(machines, queue, placement))
        if any(self._peers.is_up(node) for node in named):
            return named
        return sorted({self.holder_on(machine_of(placement.leader), queue, placement), *named})

    def holder_on(self, machine: str, queue: Queue, placement: Placement) -> str:
        """The core that should have the machine's copy.

        One that is down keeps its copy, or all would go to whichever core starts first.
        """
        cores = self._staying.get(machine)
        if not cores:
            return machine
        if placement.leader in cores:
            return placement.leader
        mirrors = [node for node in placement.mirrors if node in cores]
        in_sync = [node for node in mirrors if node in placement.in_sync]
        return (in_sync or mirrors or [cores[queue.id % len(cores)]])[0]

    def is_surplus(self, node: str) -> bool:
        """Whether it is a core that its machine is giving up."""
        return not is_first_core(node) and node not in self._staying.get(machine_of(node), ())

    def held_by(self, node: str) -> int:
        """How many queues it leads or mirrors."""
        return self._holding[node]

    def floor(self, queue: Queue, replicas: int) -> int:
        """The size below which the in-sync set never shrinks."""
        return queue.kind.in_sync_floor(self._catalog.settings_of(queue), replicas)

    def shrunk(
        self, queue: Queue, in_sync: dict[str, int], leaving: list[str], replicas: int
    ) -> dict[str, int]:
        """The set without as many of `leaving`, from the first on, as it can spare."""
        members = dict(in_sync)
        for node in leaving:
            rest = [member for member in members if member != node]
            if node in members and self.suffices(queue, rest, list(members), replicas):
                del members[node]
        return members

    def suffices(self, queue: Queue, rest: list[str], in_sync: list[str], replicas: int) -> bool:
        """Whether the queue may go on confirming with only `rest` of its in-sync set."""
        floor = self.floor(queue, replicas)
        if len(machines_among(rest)) < floor:
            return False
        if floor == 1 or not self._share_zone(rest) or self._share_zone(in_sync):
            return True
        # With only two zones to choose from, this would stop the queue when one is lost.
        allowed = self._named(queue) or self._catalog.members
        return len({member.zone for member in self._records(list(allowed)) if member.zone}) < 3

    def is_filling(self, in_sync: dict[str, int], wanted: list[str]) -> bool:
        """Whether a wanted node has yet to get its copy, and is here or expected back soon."""
        return any(
            in_sync.get(node, LOST) < UNKNOWN_BOOT and self._away_for_ms(node) < REPLACE_AFTER_MS
            for node in wanted
        )

    def eligible(self, nodes: list[str]) -> list[str]:
        """Those that are working, and neither drained nor surplus."""
        members = self._catalog.members
        staying = [node for node in self.working(nodes) if not self.is_surplus(node)]
        return [node for node in staying if node in members and not members[node].drained]

    def working(self, nodes: list[str]) -> list[str]:
        """Those whose disks are not known to be hung."""
        return [node for node in nodes if node not in self.hung]

    def _place(self, queue: Queue, leader: str, preferred: tuple[str, ...]) -> Placement:
        peers = self._peers
        alone = Placement(queue.id, 1, 1, leader, {}, preferred)
        replicas = sorted({leader, *self.wanted(queue, alone)})
        down = [node for node in replicas if node != leader and not self._can_hold(node)]
        everyone = {node: peers.boot_of(node) for node in replicas}
        return replace(
            alone,
            in_sync=self.shrunk(queue, everyone, down[::-1], len(replicas)),
            mirrors=tuple(node for node in replicas if node != leader),
        )

    def _locate(self, queue: Queue, candidates: list[str]) -> str:
        me, locator = self._peers.name, self._catalog.settings_of(queue).locator
        if locator == "random":
            return self._random.choice(candidates)
        if locator == "client-local" and machine_of(me) in self._staying:
            if cores := cores_among(candidates, me):
                return self._least_busy(cores)
        elif locator == "client-local" and me in candidates:
            return me
        return min(candidates, key=lambda node: self._leading[node])

    def _least_busy(self, cores: list[str]) -> str:
        me = self._peers.name
        core = min(cores, key=lambda node: (self._leading[node] + self._dealt[node], node != me))
        self._dealt[core] += 1
        return core

    def _holders(self, nodes: list[str], queue: Queue, placement: Placement) -> list[str]:
        """One core for each of the machines whose first cores are among `nodes`."""
        if not self._staying:
            return nodes
        return [
            self.holder_on(machine, queue, placement)
            for machine in nodes
            if is_first_core(machine)
            and (machine == machine_of(placement.leader) or not self._is_assembling(machine))
        ]

    def _is_assembling(self, machine: str) -> bool:
        """Whether it is new, and waits for cores. Its first would get all its copies otherwise."""
        cores = self._staying.get(machine)
        if cores is None or len(cores) == self._catalog.members[machine].cores:
            return False
        return not any(self._holding[core] for core in cores_among(self._catalog.members, machine))

    def _list_staying_cores(self) -> None:
        members = self._catalog.members
        shared = [name for name in members if members[name].cores > 1 or not is_first_core(name)]
        self._staying = {
            machine: [
                core
                for core in cores_among(members, machine)
                if core_number(core) <= members[machine].cores
            ]
            for machine in machines_among(shared)
        }

    def _members(self, queue: Queue) -> list[str]:
        """In an order of the queue's own, so that ties spread evenly."""
        members = sorted(self._catalog.members)
        start = queue.id % len(members) if members else 0
        return members[start:] + members[:start]

    def _spread(self, ranked: list[str], count: int, placement: Placement) -> list[str]:
        """Failure domains count before rank, but a node that is away comes last wherever it is."""
        members = self._records(ranked)
        present = [m for m in members if self._rank(m.name, placement)[0] < _AWAY_RANK]
        chosen = spread(present, count)
        chosen += spread(members[len(present) :], count - len(chosen), chosen)
        return [member.name for member in chosen]

    def _named(self, queue: Queue) -> set[str]:
        """The machines to which an operator or a policy confines the queue, if any."""
        placement = self._catalog.placements.get(queue.id)
        named = (placement and placement.members) or self._catalog.settings_of(queue).ha_nodes
        return machines_among(named)

    def _records(self, nodes: list[str]) -> list[Member]:
        members = self._catalog.members
        return [members[node] for node in nodes if node in members]

    def _share_zone(self, nodes: list[str]) -> bool:
        return fullest_zone(self._records(nodes))[1] == len(nodes)

    def _rank(self, node: str, placement: Placement) -> tuple[int, int]:
        holds = node in placement.mirrors
        if node == placement.leader:
            return 0, 0
        if holds and self._away_for_ms(node) < REPLACE_AFTER_MS:
            return (1 if node in placement.in_sync else 2), 0
        if self._can_hold(node):
            return 3, self._holding[node]
        return (_AWAY_RANK if holds else _AWAY_RANK + 1), 0

    def _can_hold(self, node: str) -> bool:
        return self._peers.is_up(node) and node not in self.hung

    def _away_for_ms(self, node: str) -> int:
        return self.hung.get(node, 0) + self._peers.down_for_ms(node)

    def _count(self, changes: list[Change]) -> None:
        members_changed = False
        for change in changes:
            for record, step in zip(change, (-1, 1), strict=True):
                if isinstance(record, Placement):
                    self._leading[record.leader] += step
                    for node in (record.leader, *record.mirrors):
                        self._holding[node] += step
                    self._dealt.clear()
                elif isinstance(record, Member):
                    members_changed = True
        if members_changed:
            self._list_staying_cores()


def _machines_in_turn(nodes: list[str]) -> list[str]:
    """The same nodes, with no machine's second core before another's first."""
    seen: Counter[str] = Counter()
    turns: dict[str, int] = {}
    for node in nodes:
        turns[node] = seen[machine_of(node)]
        seen[machine_of(node)] += 1
    return sorted(nodes, key=lambda node: turns[node])


def past_unseen_epochs(placement: Placement) -> Placement:
    """For a forced recovery. Replicas refuse older epochs, and an epoch must never be reused."""
    return replace(placement, epoch=placement.epoch + _UNSEEN_EPOCHS)


def mark_copies_lost(draft: Draft, node: str) -> None:
    """For a node that has come back empty. It keeps its places, so no floor is lowered."""
    for placement in list(draft.catalog.placements.values()):
        is_stored = not draft.catalog.is_unstored(placement.queue_id)
        if is_stored and placement.in_sync.get(node, LOST) != LOST:
            draft.require_room()
            in_sync = placement.in_sync | {node: LOST}
            draft.put(replace(placement, version=placement.version + 1, in_sync=in_sync))


def outlives_its_copies(part: Queue) -> bool:
    """Whether it starts again elsewhere, and is not deleted, when its only node is forgotten."""
    return part.kind.is_hidden or bool(part.partitions)


def forget_node(draft: Draft, node: str) -> None:
    """Take a node that is gone for good out of every placement.

    This is the operator's choice to go on without its data: where it was the last member of an
    in-sync set the stale mirrors take its place, and a queue that lived only there is deleted.
    A partition, or an exchange's queue of delayed messages, starts again on another node.
    """
    deletion = Deletion("node", "", node)
    for placement in list(draft.catalog.placements.values()):
        if node != placement.leader and node not in placement.mirrors:
            continue
        # It may have gone with a queue before it, as an auto-delete exchange's can.
        if placement.queue_id not in draft.catalog.placements:
            continue
        if must_leave_rest(draft):
            draft.put(deletion)
            return
        leader = "" if placement.leader == node else placement.leader
        mirrors = tuple(mirror for mirror in placement.mirrors if mirror != node)
        in_sync = {member: boot for member, boot in placement.in_sync.items() if member != node}
        if not leader and not mirrors:
            queue = draft.catalog.queues_by_id[placement.queue_id]
            if not outlives_its_copies(queue):
                remove_queue(draft, queue)
                continue
            others = sorted(set(draft.catalog.members) - {node})
            mirrors = (others[queue.id % len(others)],)
        if node in placement.in_sync and all(boot == LOST for boot in in_sync.values()):
            in_sync = dict.fromkeys(mirrors, UNKNOWN_BOOT) | in_sync
        version = placement.version + 1
        members = tuple(member for member in placement.members if member != node)
        left = Placement(placement.queue_id, version, placement.epoch, leader, in_sync, mirrors)
        draft.put(replace(left, members=members))
    draft.delete(deletion)
