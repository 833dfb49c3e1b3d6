"""Chooses the active consumer of each group, for the streams that this node leads."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from warrenmq.core.catalog.records import Placement
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.members.peers import Peers
from warrenmq.core.runtime import Deferred, Runtime
from warrenmq.protocols.stream.groups.rosters import CUT_OFF_MS, RETRY_MS
from warrenmq.protocols.stream.peer_records import (
    GroupOrders,
    GroupRoster,
    RosterEntry,
    RosterQuery,
    StreamPeerRecord,
)

# The members on a silent node keep their places this long. By then they have stopped by themselves.
GIVE_UP_MS: Final = 2 * CUT_OFF_MS


@dataclass(eq=False)
class _NodeRoster:
    boot: int
    roster: GroupRoster
    is_answered: bool = False
    # As in `GroupOrders`, until the roster shows them.
    ranks: dict[int, int] = field(default_factory=dict)
    active: list[int] = field(default_factory=list)
    # By member, the serial of the last orders that made it active.
    granted: dict[int, int] = field(default_factory=dict)


@dataclass(eq=False)
class _StreamGroups:
    stream_id: int
    epoch: int
    # Nothing is decided until each of these has sent its roster, or is given up.
    unheard: set[str]
    nodes: dict[str, _NodeRoster] = field(default_factory=dict)


class _RankedMember(NamedTuple):
    rank: int
    node: str
    member: int
    partition: int
    # Whether it may be reading, for all that is known here.
    holds: bool
    # Whether the last orders named it.
    is_active: bool = False


class GroupCoordinator:
    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        lacks_plugin: Callable[[str], bool],
        send: Callable[[str, StreamPeerRecord], None],
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._catalog = catalog
        self._lacks_plugin = lacks_plugin
        self._send = send
        self._streams: dict[int, _StreamGroups] = {}
        self._changed: dict[_StreamGroups, None] = {}
        self._serial = 0
        self._review = Deferred(runtime, self._review_waits)
        catalog.watch(self._catalog_changed)

    def take(self, node: str, roster: GroupRoster) -> None:
        if not self._leads(roster.stream_id, roster.epoch):
            return
        groups = self._streams.get(roster.stream_id)
        if groups is None and not roster.entries:
            self._order(node, roster, {}, [], False)
            return
        if groups is None:
            groups = _StreamGroups(
                roster.stream_id, roster.epoch, {*self._catalog.members} - {node}
            )
            self._streams[roster.stream_id] = groups
            self._ask_unheard(groups)
        groups.unheard.discard(node)
        known, boot = groups.nodes.get(node), self._peers.boot_of(node)
        if known is None or known.boot != boot:
            groups.nodes[node] = _NodeRoster(boot, roster)
        else:
            known.roster, known.is_answered = roster, False
        self._decide_soon(groups)

    def reach_changed(self, node: str) -> None:
        if self._streams:
            self._review.request_after(RETRY_MS)

    def _leads(self, stream_id: int, epoch: int) -> bool:
        placement = self._catalog.placements.get(stream_id)
        return placement is not None and (placement.leader, placement.epoch) == (
            self._peers.name,
            epoch,
        )

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, _ in changes if self._streams else ():
            groups = self._streams.get(old.queue_id) if isinstance(old, Placement) else None
            if groups is not None and not self._leads(groups.stream_id, groups.epoch):
                del self._streams[groups.stream_id]

    def _is_given_up(self, node: str) -> bool:
        peers = self._peers
        return peers.has_ended(node) or peers.down_for_ms(node) > GIVE_UP_MS

    def _ask_unheard(self, groups: _StreamGroups) -> None:
        for node in sorted(groups.unheard):
            if self._is_given_up(node) or self._lacks_plugin(node):
                groups.unheard.discard(node)
                self._decide_soon(groups)
            else:
                self._send(node, RosterQuery(groups.stream_id, groups.epoch))
                self._review.request_after(RETRY_MS)

    def _review_waits(self) -> None:
        for groups in self._streams.values():
            self._ask_unheard(groups)
            for node, known in list(groups.nodes.items()):
                boot = self._peers.boot_of(node)
                if self._is_given_up(node) or boot not in (0, known.boot):
                    del groups.nodes[node]
                    self._decide_soon(groups)
                elif boot == 0:
                    self._review.request_after(RETRY_MS)

    def _decide_soon(self, groups: _StreamGroups) -> None:
        if groups not in self._changed:
            self._changed[groups] = None
            self._runtime.defer(lambda: self._decide(groups))

    def _decide(self, groups: _StreamGroups) -> None:
        del self._changed[groups]
        if groups.unheard or self._streams.get(groups.stream_id) is not groups:
            return
        active: dict[str, list[int]] = defaultdict(list)
        for candidates in _ranked(groups).values():
            if chosen := _choose(candidates):
                active[chosen.node].append(chosen.member)
        for node, known in list(groups.nodes.items()):
            if not known.is_answered or active[node] != known.active:
                known.is_answered, known.active = True, active[node]
                seen = known.roster.orders_seen
                known.granted = {member: at for member, at in known.granted.items() if at > seen}
                is_revoking = not known.granted.keys() <= set(known.active)
                self._order(node, known.roster, known.ranks, known.active, is_revoking)
                known.granted |= dict.fromkeys(known.active, self._serial)
            if not known.roster.entries:
                del groups.nodes[node]
        if not groups.nodes:
            del self._streams[groups.stream_id]

    def _order(
        self, node: str, roster: GroupRoster, ranks: dict[int, int], active: list[int], asks: bool
    ) -> None:
        self._serial += 1
        serials = self._serial, roster.serial
        self._send(node, GroupOrders(roster.stream_id, roster.epoch, *serials, ranks, active, asks))


def _ranked(groups: _StreamGroups) -> dict[str, list[_RankedMember]]:
    """The members of each group in their order of arrival. Newcomers are given their ranks."""
    by_group: dict[str, list[_RankedMember]] = defaultdict(list)
    newcomers: list[tuple[str, RosterEntry]] = []
    for node, known in groups.nodes.items():
        given, known.ranks, active = known.ranks, {}, set(known.active)
        for entry in known.roster.entries:
            rank = entry.rank or given.get(entry.member)
            if rank is None:
                newcomers.append((node, entry))
                continue
            if not entry.rank:
                known.ranks[entry.member] = rank
            if rank:
                # Orders that are on their way may yet make it active.
                is_granted = known.granted.get(entry.member, 0) > known.roster.orders_seen
                holds, is_active = entry.holds or is_granted, entry.member in active
                by_group[entry.group].append(
                    _RankedMember(rank, node, entry.member, entry.partition, holds, is_active)
                )
    for candidates in by_group.values():
        candidates.sort()
    for node, entry in newcomers:
        candidates = by_group[entry.group]
        rank = candidates[-1].rank + 1 if candidates else 1
        if candidates and candidates[0].partition != entry.partition:
            rank = 0
        else:
            candidates.append(_RankedMember(rank, node, entry.member, entry.partition, False))
        groups.nodes[node].ranks[entry.member] = rank
    return by_group


def _choose(candidates: list[_RankedMember]) -> _RankedMember | None:
    """None while another has yet to step down. Members take a super stream's partitions in turn."""
    # A node that was given up may come back with one that has yet to step down.
    holders = sorted((each for each in candidates if each.holds), key=lambda it: not it.is_active)
    partition = candidates[0].partition
    wanted = (
        (holders or candidates)[0] if partition < 0 else candidates[partition % len(candidates)]
    )
    return wanted if wanted.holds or not holders else None
