"""The catalog commands that change the cluster's membership."""

from typing import Final

from msgspec import field
from msgspec.structs import replace

from warrenmq.core.catalog.commands.topology import DeleteExchange, SetDrained
from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.levels import LEVEL_0_1, LEVEL_0_2, too_old
from warrenmq.core.catalog.machines import cores_among, is_first_core, machine_of
from warrenmq.core.catalog.records import Cluster, Deletion, EtcdMember, FeatureLevel, Member
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import (
    AlreadyExistsError,
    NotFoundError,
    PreconditionFailedError,
    UnavailableError,
)
from warrenmq.core.members.losses import losses_among, refuse_losses
from warrenmq.core.members.placing import forget_node, mark_copies_lost
from warrenmq.core.members.voters import (
    EtcdVersion,
    etcd_mismatch,
    has_suitable_etcd,
    machines_in,
    voter_count,
    voters_etcd,
)

INSTALL_ETCD: Final = (
    "install etcd 3.4 or later (`apt install etcd-server`, `dnf install etcd`, "
    "`brew install etcd` or `conda install -c conda-forge etcd`) and put it on PATH"
)


class Barrier(Command, frozen=True, tag="Barrier"):
    """Changes nothing. Its answer shows that the catalog was current after it was submitted."""

    def apply(self, draft: Draft) -> None:
        pass


class AddMember(Command, frozen=True, tag="AddMember"):
    member: Member
    # The highest feature level that it supports.
    level: int = LEVEL_0_1

    def apply(self, draft: Draft) -> None:
        new = self.member
        if draft.catalog.level < LEVEL_0_2:
            new = replace(new, etcd_version=None, zone="", cores=1)
        if not is_first_core(new.name):
            if draft.catalog.level < LEVEL_0_2:
                raise PreconditionFailedError("several cores need a higher feature level")
            new = replace(new, drained=_member(draft, machine_of(new.name)).drained)
        _require_level(draft, new.name, self.level)
        if Deletion("node", "", new.name) in draft.catalog.deletions:
            raise UnavailableError(f"an earlier node named {new.name} is still being forgotten")
        known = draft.catalog.members.get(new.name)
        if known is not None and known.node_id != new.node_id:
            raise AlreadyExistsError(
                f"the cluster already has a node named {new.name}: choose another name, "
                "or remove that node with forget_cluster_node"
            )
        # A request whose answer was lost may be run again after the node has arrived.
        if known is not None:
            new = replace(new, boot=known.boot, lost_boot=known.lost_boot)
        _put_member(draft, new)


class ReplaceMember(Command, frozen=True, tag="ReplaceMember"):
    """A node that has lost its data takes the place of its former self. From level 2 on."""

    member: Member
    level: int
    former_id: str
    # As recorded when it was judged to be gone.
    former_boot: int

    def apply(self, draft: Draft) -> None:
        former = _member(draft, self.member.name)
        _require_level(draft, former.name, self.level)
        if former.node_id == self.member.node_id:
            return
        if former.node_id != self.former_id:
            raise UnavailableError(f"another node has just taken the name {former.name}")
        if former.boot != self.former_boot:
            raise UnavailableError(f"the node named {former.name} has just come back")
        _require_another_disc_node(draft, former)
        _require_another_disc_voter(draft, former)
        # The record changes last: until then the new node is linked to nobody.
        mark_copies_lost(draft, former.name)
        # Its etcd has forgotten how it voted, so it must come back as a new member.
        draft.put(without_vote(_cluster(draft), former.name))
        _put_member(draft, replace(self.member, lost_boot=former.boot or former.lost_boot))


class Arrive(Command, frozen=True, tag="Arrive"):
    """Records a node's boot and address, just before it opens for clients."""

    name: str
    host: str
    port: int
    has_etcd: bool
    boot: int
    # The other members' recorded boots that it knows to be over.
    ended: dict[str, int]
    level: int = LEVEL_0_1
    etcd_version: EtcdVersion | None = None
    # Whether it is a first core that has restarted alone, on a machine that kept running.
    rejoins: bool = False

    def apply(self, draft: Draft) -> None:
        _require_level(draft, self.name, self.level)
        member = _member(draft, self.name)
        others = [other for other in draft.catalog.members.values() if other is not member]
        if member.boot != self.boot and all(self.ended.get(m.name) == m.boot for m in others):
            _drop_transient_exchanges(draft)
        draft.put(
            replace(
                member,
                host=self.host,
                port=self.port,
                has_etcd=self.has_etcd,
                etcd_version=_kept(draft, self.etcd_version),
                boot=self.boot,
                retiring=False,
                drained=_member(draft, machine_of(self.name)).drained,
            )
        )
        if is_first_core(self.name) and not self.rejoins:
            # As in RabbitMQ, a restart ends maintenance mode.
            SetDrained(self.name, False).apply(draft)


class NoteBoot(Command, frozen=True, tag="NoteBoot"):
    """A running node puts its boot on record again, after a forced recovery has lost it."""

    name: str
    recorded: int
    boot: int

    def apply(self, draft: Draft) -> None:
        member = _member(draft, self.name)
        if member.boot == self.recorded:
            draft.put(replace(member, boot=self.boot))


class RaiseLevel(Command, frozen=True, tag="RaiseLevel"):
    level: int
    # For every member, the boot that was seen to support it. A later one may be an older release.
    boots: dict[str, int]

    def apply(self, draft: Draft) -> None:
        if self.level <= draft.catalog.level:
            return
        if {name: member.boot for name, member in draft.catalog.members.items()} != self.boots:
            raise PreconditionFailedError("a node has joined, left or restarted meanwhile")
        draft.put(FeatureLevel(self.level))


class NoteEtcd(Command, frozen=True, tag="NoteEtcd"):
    """The etcd program has been installed or replaced on a running node."""

    name: str
    version: EtcdVersion | None = None

    def apply(self, draft: Draft) -> None:
        member = _member(draft, self.name)
        draft.put(replace(member, has_etcd=True, etcd_version=_kept(draft, self.version)))


class SetZone(Command, frozen=True, tag="SetZone"):
    """From level 2 on."""

    name: str
    zone: str

    def apply(self, draft: Draft) -> None:
        draft.put(replace(_member(draft, self.name), zone=self.zone))


class SetCores(Command, frozen=True, tag="SetCores"):
    """From level 2 on. The machine's cores beyond this number are surplus from here on."""

    name: str
    cores: int

    def apply(self, draft: Draft) -> None:
        draft.put(replace(_member(draft, self.name), cores=self.cores))


class RemoveCore(Command, frozen=True, tag="RemoveCore"):
    """A surplus core leaves, provided that no queue names it."""

    name: str
    node_id: str

    def apply(self, draft: Draft) -> None:
        member = draft.catalog.members.get(self.name)
        if member is None or member.node_id != self.node_id:
            return
        if _copies_on(draft.catalog, [self.name]):
            raise PreconditionFailedError(f"{self.name} still has queues to hand over")
        draft.delete(member)


class Retire(Command, frozen=True, tag="Retire"):
    """Asks for a node's vote to be handed to others."""

    name: str

    def apply(self, draft: Draft) -> None:
        member = _member(draft, self.name)
        _require_another_disc_node(draft, member)
        draft.put(replace(member, retiring=True))


class SetNodeType(Command, frozen=True, tag="SetNodeType"):
    name: str
    disc: bool

    def apply(self, draft: Draft) -> None:
        member = _member(draft, self.name)
        if not self.disc:
            _require_another_disc_node(draft, member)
            _require_another_disc_voter(draft, member)
        _put_member(draft, replace(member, disc=self.disc, retiring=False))


class RemoveMember(Command, frozen=True, tag="RemoveMember"):
    """Takes a machine out of the cluster, with all its cores."""

    name: str
    node_id: str
    # Of two nodes that leave together, each may have counted on the other's copies.
    lossless: bool = False

    def apply(self, draft: Draft) -> None:
        member = draft.catalog.members.get(self.name)
        if member is None or member.node_id != self.node_id:
            return
        _require_another_disc_node(draft, member)
        _require_another_disc_voter(draft, member)
        if self.lossless:
            catalog = draft.catalog
            refuse_losses(catalog, self.name, losses_among(catalog, self.name, catalog.placements))
        cores = cores_among(draft.catalog.members, member.name)
        for core in cores:
            draft.delete(draft.catalog.members[core])
        draft.put(without_vote(_cluster(draft), member.name))
        for core in cores:
            forget_node(draft, core)

    def dependents(self, catalog: Catalog) -> int:
        return _copies_on(catalog, cores_among(catalog.members, self.name))


class ChangeVoters(Command, frozen=True, tag="Reseat"):
    """One step in changing the voters, taken only if nobody else took one first."""

    seen: Cluster
    voters: tuple[str, ...]
    etcd_members: tuple[EtcdMember, ...] = field(name="seats")

    def apply(self, draft: Draft) -> None:
        cluster, members = _cluster(draft), draft.catalog.members
        if (
            (cluster.voters, cluster.etcd_members) != (self.seen.voters, self.seen.etcd_members)
            or not all(name in members for name in self.voters)
            or not any(members[name].disc for name in self.voters)
        ):
            raise PreconditionFailedError("the cluster's members have changed meanwhile")
        draft.put(replace(cluster, voters=self.voters, etcd_members=self.etcd_members))


def without_vote(cluster: Cluster, node: str) -> Cluster:
    return replace(
        cluster,
        voters=tuple(name for name in cluster.voters if name != node),
        etcd_members=tuple(
            replace(m, leaving=True) if m.node == node else m for m in cluster.etcd_members
        ),
    )


def _copies_on(catalog: Catalog, nodes: list[str]) -> int:
    placements = catalog.placements.values()
    return sum(node == each.leader or node in each.mirrors for each in placements for node in nodes)


def _cluster(draft: Draft) -> Cluster:
    assert draft.catalog.cluster is not None
    return draft.catalog.cluster


def _member(draft: Draft, name: str) -> Member:
    member = draft.catalog.members.get(name)
    if member is None:
        raise NotFoundError(f"{name} is not a member of the cluster")
    return member


def _require_level(draft: Draft, name: str, supported: int) -> None:
    if supported < draft.catalog.level:
        raise PreconditionFailedError(too_old(name, draft.catalog.level))


def _kept(draft: Draft, version: EtcdVersion | None) -> EtcdVersion | None:
    return version if draft.catalog.level >= LEVEL_0_2 else None


def _put_member(draft: Draft, member: Member) -> None:
    """Add or change a member, unless that calls for voters which could not run etcd."""
    members = draft.catalog.members
    before = voter_count(members.values())
    draft.put(member)
    count = voter_count(members.values())
    if count <= before:
        return
    lacking = sorted(other.name for other in machines_in(members.values()) if not other.has_etcd)
    equipped = [other for other in members.values() if other.has_etcd]
    if voter_count(equipped) < count or any(name in lacking for name in _cluster(draft).voters):
        raise PreconditionFailedError(
            f"a cluster of this size commits its changes through etcd, which is missing on "
            f"{', '.join(lacking)}: {INSTALL_ETCD}"
        )
    cluster = _cluster(draft)
    in_use = voters_etcd(cluster, members)
    able = [m for m in equipped if m.name in cluster.voters or has_suitable_etcd(m, in_use)]
    if voter_count(able) < count:
        raise PreconditionFailedError(
            "a cluster of this size commits its changes through etcd, and "
            f"{etcd_mismatch(cluster, members)}"
        )


def _require_another_disc_node(draft: Draft, member: Member) -> None:
    others = [other for other in draft.catalog.members.values() if other is not member]
    if member.disc and not any(other.disc and not other.retiring for other in others):
        raise PreconditionFailedError(
            f"{member.name} is the only disc node in the cluster, which must keep one"
        )


def _require_another_disc_voter(draft: Draft, member: Member) -> None:
    voters = [draft.catalog.members[name] for name in _cluster(draft).voters]
    if member in voters and not any(voter.disc for voter in voters if voter is not member):
        raise PreconditionFailedError(f"{member.name} must first hand its vote to a disc node")


def _drop_transient_exchanges(draft: Draft) -> None:
    """As in RabbitMQ, they last for as long as any node keeps running."""
    for exchange in list(draft.catalog.exchanges.values()):
        if not exchange.durable:
            draft.require_room()
            DeleteExchange(exchange.vhost, exchange.name, False).apply(draft)
