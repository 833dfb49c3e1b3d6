"""Brings the voters, one small step at a time, to those that the membership calls for.

The coordinating node does it. Each step is worked out afresh from the catalog and etcd's own member
list, so whoever coordinates next carries on after a crash at any point.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Final

from msgspec.structs import replace

from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.records import Cluster, EtcdMember, Member
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import UnavailableError
from warrenmq.core.members.commands import ChangeVoters, without_vote
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.voters import IsUp, choose_voters, has_majority
from warrenmq.server.membership.etcd_member import LocalEtcdMember, peer_url

if TYPE_CHECKING:
    from warrenmq.server.stores.etcd.client import EtcdClient

# etcd takes one learner at a time. One that has not caught up by then makes way for another
# candidate, if there is one: its etcd may be unable to start, or its port closed.
LEARNER_PATIENCE_S: Final = 30.0
# And is left out for this long.
SKIP_FOR_S: Final = 300.0

log = logging.getLogger(__name__)


def is_settled(cluster: Cluster, members: Mapping[str, Member], is_up: IsUp) -> bool:
    return sorted(cluster.voters) == sorted(choose_voters(cluster, members, is_up)) and all(
        not entry.leaving
        and entry.node in cluster.voters
        and entry.url == peer_url(members[entry.node])
        for entry in cluster.etcd_members
    )


class VoterReconciler:
    """Adds, promotes, moves and removes etcd members, and records each step in the catalog."""

    def __init__(
        self,
        catalog: Catalog,
        peers: Peers,
        etcd: LocalEtcdMember,
        commit: Callable[[Command], Awaitable[None]],
    ) -> None:
        self._catalog = catalog
        self._peers = peers
        self._etcd = etcd
        self._commit = commit
        self._learning_since: dict[EtcdMember, float] = {}
        self._skipped_until: dict[str, float] = {}

    async def step(self) -> None:
        """Raises `BrokerError` if the step cannot be taken yet."""
        cluster, members = self._catalog.cluster, dict(self._catalog.members)
        assert cluster is not None
        wanted = self._wanted(cluster, members)
        if not cluster.etcd_members:
            changed = await self._step_in_sqlite(cluster, members, wanted)
        elif self._etcd.client is not None:
            changed = await self._step_in_etcd(self._etcd.client, cluster, members, wanted)
        else:
            return
        if changed != cluster:
            await self._commit(ChangeVoters(cluster, changed.voters, changed.etcd_members))
        if changed.voters != cluster.voters:
            log.info("the voters are now %s", ", ".join(changed.voters))

    async def give_up_vote(self) -> None:
        """Have this node's etcd member removed. It is given a new one if it is still wanted."""
        cluster = self._catalog.cluster
        if cluster is not None:
            smaller = without_vote(cluster, self._peers.name)
            if not smaller.voters:
                raise UnavailableError("the only voter has lost its etcd data: use force_boot")
            await self._commit(ChangeVoters(cluster, smaller.voters, smaller.etcd_members))
            log.warning("this node's etcd data is gone, so it gives up its vote and applies anew")

    def _wanted(self, cluster: Cluster, members: Mapping[str, Member]) -> list[str]:
        now, is_up = asyncio.get_running_loop().time(), self._peers.is_up
        learners = [
            e for e in cluster.etcd_members if not e.leaving and e.node not in cluster.voters
        ]
        self._learning_since = {entry: self._learning_since.get(entry, now) for entry in learners}
        for entry, since in self._learning_since.items():
            if now - since >= LEARNER_PATIENCE_S:
                log.warning("the etcd of %s has not caught up: see that node's log", entry.node)
                self._learning_since[entry] = now
                self._skipped_until[entry.node] = now + SKIP_FOR_S
        skipped = {name for name, until in self._skipped_until.items() if now < until}
        usual = choose_voters(cluster, members, is_up)
        others = choose_voters(cluster, members, lambda n: is_up(n) and n not in skipped)
        return others if len(others) == len(usual) else usual

    async def _step_in_sqlite(
        self, cluster: Cluster, members: Mapping[str, Member], wanted: list[str]
    ) -> Cluster:
        """Either change is the last that this node's SQLite commits."""
        if self._peers.name not in wanted:
            return replace(cluster, voters=(wanted[0],))
        if len(wanted) > 1:
            return replace(
                cluster, etcd_members=(await self._etcd.found(members[self._peers.name]),)
            )
        return cluster

    async def _step_in_etcd(
        self, etcd: "EtcdClient", cluster: Cluster, members: Mapping[str, Member], wanted: list[str]
    ) -> Cluster:
        listed = {member.id: member for member in await etcd.members()}
        recorded = {entry.etcd_id for entry in cluster.etcd_members}
        for unknown in listed.values():
            if unknown.is_learner and unknown.id not in recorded:
                await etcd.remove(unknown.id)
        for entry in cluster.etcd_members:
            if entry.leaving or entry.etcd_id not in listed:
                if entry.etcd_id in listed:
                    await etcd.remove(entry.etcd_id)
                entries = tuple(other for other in cluster.etcd_members if other != entry)
                return replace(without_vote(cluster, entry.node), etcd_members=entries)
        for entry in cluster.etcd_members:
            if (url := peer_url(members[entry.node])) != entry.url:
                await etcd.move(entry.etcd_id, url)
                entries = tuple(
                    replace(e, url=url) if e == entry else e for e in cluster.etcd_members
                )
                return replace(cluster, etcd_members=entries)
            if entry.node not in cluster.voters:
                if listed[entry.etcd_id].is_learner:
                    if entry.node not in wanted:
                        return without_vote(cluster, entry.node)
                    await etcd.promote(entry.etcd_id)
                return replace(cluster, voters=(*cluster.voters, entry.node))
        for name in wanted:
            if name not in cluster.voters:
                url = peer_url(members[name])
                etcd_id = await etcd.add_learner(url)
                entry = EtcdMember(name, members[name].node_id, secrets.token_hex(8), etcd_id, url)
                return replace(cluster, etcd_members=(*cluster.etcd_members, entry))
        return self._without_surplus(cluster, wanted)

    def _without_surplus(self, cluster: Cluster, wanted: list[str]) -> Cluster:
        is_up = self._peers.is_up
        for name in sorted((name for name in cluster.voters if name not in wanted), key=is_up):
            smaller = without_vote(cluster, name)
            if has_majority(smaller.voters, is_up):
                return smaller
        return cluster
