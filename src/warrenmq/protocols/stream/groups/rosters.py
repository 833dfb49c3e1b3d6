"""This node's single active consumers, as it reports them to the leaders of their streams."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Final, Protocol

from warrenmq.core.catalog.records import Placement
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.members.peers import Peers
from warrenmq.core.runtime import Deferred, Runtime
from warrenmq.protocols.stream.peer_records import (
    GroupOrders,
    GroupRoster,
    RosterEntry,
    RosterQuery,
    StreamPeerRecord,
)

# Two nodes learn of a new leader at different moments, so what gets no answer is repeated.
RETRY_MS: Final = 100
# Active consumers stop once their stream's leader has been out of reach for this long.
CUT_OFF_MS: Final = 5_000
# Of one stream on one node, since a roster is sent and ranked in one go.
MEMBERS_MAX: Final = 2_048


class GroupClient(Protocol):
    """A member's side of its connection."""

    def admitted(self, is_admitted: bool) -> None: ...

    def set_active(self, is_active: bool) -> None:
        """It calls `LocalRosters.set_holding` as it begins, and when it has stepped down."""


@dataclass(eq=False)
class RosterSeat:
    stream_id: int
    entry: RosterEntry
    client: GroupClient


@dataclass(eq=False)
class _StreamRoster:
    stream_id: int
    seats: dict[int, RosterSeat] = field(default_factory=dict)
    # The leader and the epoch that it was last sent to.
    term: tuple[str, int] = ("", 0)
    serial: int = 0
    orders_seen: int = 0
    is_due: bool = False


class LocalRosters:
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
        self._streams: dict[int, _StreamRoster] = {}
        self._unanswered: dict[int, _StreamRoster] = {}
        # For members and rosters alike.
        self._serial = 0
        self._retry = Deferred(runtime, self._repeat_unanswered)
        self._leader_watch = Deferred(runtime, self._stop_if_cut_off)
        catalog.watch(self._catalog_changed)

    def join(self, stream_id: int, group: str, partition: int, client: GroupClient) -> RosterSeat:
        roster = self._streams.setdefault(stream_id, _StreamRoster(stream_id))
        if len(roster.seats) >= MEMBERS_MAX:
            raise PreconditionFailedError(
                f"a stream may have {MEMBERS_MAX} single active consumers on each node"
            )
        self._serial += 1
        seat = RosterSeat(stream_id, RosterEntry(self._serial, group, partition, 0, False), client)
        roster.seats[self._serial] = seat
        self._report_soon(roster)
        return seat

    def set_holding(self, seat: RosterSeat, holds: bool) -> None:
        seat.entry.holds = holds
        if roster := self._streams.get(seat.stream_id):
            self._report_soon(roster)

    def leave(self, seat: RosterSeat) -> None:
        roster = self._streams.get(seat.stream_id)
        if roster is not None and seat.entry.member in roster.seats:
            del roster.seats[seat.entry.member]
            self._report_soon(roster)

    def repeat(self, stream_id: int) -> None:
        if roster := self._streams.get(stream_id):
            self._report_soon(roster)

    def repeat_to(self, node: str) -> None:
        """Its link is new, and orders may have been lost with the one before."""
        for roster in self._streams.values():
            if roster.term[0] == node:
                self._report_soon(roster)

    def answer(self, node: str, query: RosterQuery) -> None:
        if self._term_of(query.stream_id) != (node, query.epoch):
            return
        if query.stream_id in self._streams:
            self.repeat(query.stream_id)
        else:
            self._send(node, GroupRoster(query.stream_id, query.epoch, 0, 0, []))

    def obey(self, node: str, orders: GroupOrders) -> None:
        roster, term = self._streams.get(orders.stream_id), (node, orders.epoch)
        if roster is None or not roster.term == term == self._term_of(orders.stream_id):
            return
        roster.orders_seen = orders.serial
        if orders.roster_seen == roster.serial and not roster.is_due:
            self._unanswered.pop(roster.stream_id, None)
            if not roster.seats:
                del self._streams[roster.stream_id]
        active = set(orders.active)
        for member, seat in list(roster.seats.items()):
            if not seat.entry.rank and member in orders.ranks:
                seat.entry.rank = orders.ranks[member]
                seat.client.admitted(seat.entry.rank != 0)
            if seat.entry.rank:
                seat.client.set_active(member in active)
        if orders.awaits_roster:
            self._report_soon(roster)

    def watch_leaders(self) -> None:
        if self._streams:
            self._leader_watch.request_after(RETRY_MS)

    def _term_of(self, stream_id: int) -> tuple[str, int] | None:
        placement = self._catalog.placements.get(stream_id)
        return None if placement is None else (placement.leader, placement.epoch)

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes if self._streams else ():
            roster = self._streams.get(old.queue_id) if isinstance(old, Placement) else None
            if roster is not None and new is None:
                del self._streams[roster.stream_id]
                self._unanswered.pop(roster.stream_id, None)
            elif roster is not None and self._term_of(roster.stream_id) != roster.term:
                self._report_soon(roster)
                self.watch_leaders()

    def _report_soon(self, roster: _StreamRoster) -> None:
        if not roster.is_due:
            roster.is_due = True
            self._runtime.defer(lambda: self._report(roster))

    def _report(self, roster: _StreamRoster) -> None:
        roster.is_due = False
        term = self._term_of(roster.stream_id)
        if term is None or self._streams.get(roster.stream_id) is not roster:
            return
        if term != roster.term:
            roster.term, roster.orders_seen = term, 0
        self._serial += 1
        roster.serial = self._serial
        self._unanswered[roster.stream_id] = roster
        self._retry.request_after(RETRY_MS)
        entries = [copy(seat.entry) for seat in roster.seats.values()]
        self._send(
            term[0],
            GroupRoster(roster.stream_id, term[1], roster.serial, roster.orders_seen, entries),
        )

    def _repeat_unanswered(self) -> None:
        for roster in self._unanswered.values():
            if self._peers.is_up(roster.term[0]) and not self._lacks_plugin(roster.term[0]):
                self._report_soon(roster)

    def _stop_if_cut_off(self) -> None:
        for roster in list(self._streams.values()):
            leader = roster.term[0]
            if self._peers.down_for_ms(leader) > CUT_OFF_MS and leader:
                for seat in list(roster.seats.values()):
                    seat.client.set_active(False)
            elif not self._peers.is_up(leader):
                self.watch_leaders()
