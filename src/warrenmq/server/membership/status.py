"""The members, voters and notes that `cluster_status` shows."""

from msgspec import Struct
from msgspec.structs import replace

from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.machines import cores_among
from warrenmq.core.members.domains import fullest_zone, outlasts_any_zone
from warrenmq.core.members.voters import IsUp, etcd_mismatch, machines_in, voter_count
from warrenmq.server.membership.local import MemberList


class ClusterStatus(Struct, frozen=True):
    cluster_name: str
    disk_nodes: list[str]
    ram_nodes: list[str]
    running_nodes: list[str]
    voters: list[str]
    store: str
    # Whether changes can be committed, and if not, the nodes whose return would help.
    current: bool
    waiting_for: list[str]
    notes: list[str]
    # By node, for those that name one.
    zones: dict[str, str]
    # The lists above name machines. For each with several cores: whether each of those is running.
    cores: dict[str, dict[str, bool]]


def status_of(member_list: MemberList, is_up: IsUp, current: bool, own_zone: str) -> ClusterStatus:
    cluster, names = member_list.cluster, [member.name for member in member_list.members]
    member_list = replace(member_list, members=tuple(machines_in(member_list.members)))
    cores = {member.name: cores_among(names, member.name) for member in member_list.members}
    needed = {*cluster.voters, *(each.node for each in cluster.etcd_members)}
    return ClusterStatus(
        cluster_name=cluster.name,
        disk_nodes=[member.name for member in member_list.members if member.disc],
        ram_nodes=[member.name for member in member_list.members if not member.disc],
        running_nodes=[member.name for member in member_list.members if is_up(member.name)],
        voters=sorted(cluster.voters),
        store="etcd" if cluster.etcd_members else "sqlite",
        current=current,
        waiting_for=[] if current else sorted(name for name in needed if not is_up(name)),
        notes=_notes(member_list) + _zone_notes(member_list, own_zone),
        zones={member.name: member.zone for member in member_list.members if member.zone},
        cores={
            machine: {core: is_up(core) for core in its_cores}
            for machine, its_cores in cores.items()
            if len(its_cores) > 1
        },
    )


def _notes(member_list: MemberList) -> list[str]:
    voters, count = member_list.cluster.voters, voter_count(member_list.members)
    if len(voters) < count:
        notes = [f"Only {len(voters)} of {count} voters are in place so far."]
        if lacking := [member.name for member in member_list.members if not member.has_etcd]:
            notes.append(f"etcd is not installed on {', '.join(lacking)}.")
        if mismatch := etcd_mismatch(member_list.cluster, {m.name: m for m in member_list.members}):
            notes.append(f"{mismatch[0].upper()}{mismatch[1:]}.")
        return notes
    if len(voters) == 1 and len(member_list.members) > 1:
        discs = sum(member.disc for member in member_list.members)
        remedy = "a third node" if discs > 1 else "three nodes, two of them disc nodes"
        return [f"While {voters[0]} is down nothing can change: failover needs {remedy}."]
    return []


def _zone_notes(member_list: MemberList, own_zone: str) -> list[str]:
    members = member_list.members
    if own_zone and member_list.level < LEVEL_0_2:
        return ["Zones count only once every node is upgraded, and the feature flags are enabled."]
    if len(members) == 1 or not any(member.zone for member in members):
        return []
    notes = []
    if unnamed := [member.name for member in members if not member.zone]:
        notes.append(f"No node_tags.zone is set on {', '.join(unnamed)}.")
    voters = [member for member in members if member.name in member_list.cluster.voters]
    if not outlasts_any_zone(voters):
        zone = fullest_zone(voters)[0]
        notes.append(f"Without zone {zone!r} no majority of the voters is left: use three zones.")
    return notes
