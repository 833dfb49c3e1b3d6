"""Chooses the voters, and tells whether a majority of them is up."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from warrenmq.core.catalog.machines import is_first_core
from warrenmq.core.catalog.records import Cluster, Member
from warrenmq.core.members.domains import outlasts_any_zone, spread

IsUp = Callable[[str], bool]
# Major and minor.
EtcdVersion = tuple[int, int]


def machines_in(members: Iterable[Member]) -> list[Member]:
    """Each machine's first core, which alone can vote."""
    return [member for member in members if is_first_core(member.name)]


def voter_count(members: Iterable[Member]) -> int:
    """How many voters a cluster of these members should have."""
    staying = [member for member in machines_in(members) if not member.retiring]
    discs = [member for member in staying if member.disc]
    if len(discs) >= 5:
        # With zones of three, one and one nodes, only three voters can lose any of them.
        is_lopsided = outlasts_any_zone(spread(discs, 3)) and not outlasts_any_zone(
            spread(discs, 5)
        )
        return 3 if is_lopsided else 5
    return 3 if len(discs) >= 2 and len(staying) >= 3 else 1


def voters_etcd(cluster: Cluster, members: Mapping[str, Member]) -> EtcdVersion | None:
    """The version that the voters' etcd works at, if known: that of its oldest member."""
    versions = [members[name].etcd_version for name in cluster.voters]
    known = [version for version in versions if version is not None]
    return min(known) if known and len(known) == len(versions) else None


def has_suitable_etcd(member: Member, in_use: EtcdVersion | None) -> bool:
    """etcd takes no member that is older than the rest, and supports one minor version more."""
    version = member.etcd_version
    if version is None or in_use is None:
        return member.has_etcd
    return in_use <= version <= (in_use[0], in_use[1] + 1)


def etcd_mismatch(cluster: Cluster, members: Mapping[str, Member]) -> str | None:
    """Which members cannot become voters because of their etcd's version, if any."""
    in_use = voters_etcd(cluster, members)
    unsuitable = [
        f"{name} has {member.etcd_version[0]}.{member.etcd_version[1]}"
        for name, member in sorted(members.items())
        if member.etcd_version and name not in cluster.voters
        if not has_suitable_etcd(member, in_use)
    ]
    if in_use is None or not unsuitable:
        return None
    major, minor = in_use
    return (
        f"a new voter needs etcd {major}.{minor} or {major}.{minor + 1}, to work with that of "
        f"{', '.join(sorted(cluster.voters))}, but {' and '.join(unsuitable)}"
    )


def choose_voters(cluster: Cluster, members: Mapping[str, Member], is_up: IsUp) -> list[str]:
    """The voters to work towards. Only a node that is up gains a vote.

    A voter keeps its vote, even while it is down, unless another would spread the votes better.
    """
    count = voter_count(members.values())
    current = [members[name] for name in cluster.voters if not members[name].retiring]
    if not cluster.etcd_members and any(not member.has_etcd for member in current):
        count = 1
    needs_etcd = count > 1 or bool(cluster.etcd_members)
    in_etcd = [each.node for each in cluster.etcd_members if not each.leaving]
    in_use = voters_etcd(cluster, members)
    newcomers = [
        member
        for name, member in sorted(members.items())
        if is_first_core(name) and name not in cluster.voters
        if is_up(name) and not member.retiring
        if has_suitable_etcd(member, in_use) or not needs_etcd
    ]
    # Of too many, those that are down go first. One that is half way in keeps its place.
    current.sort(key=lambda member: not is_up(member.name))
    newcomers.sort(key=lambda member: member.name not in in_etcd)
    candidates = current + newcomers
    chosen = spread([member for member in candidates if member.disc], count)
    if len(chosen) == 2 and count > 1:
        chosen += spread([member for member in candidates if not member.disc], 1, chosen)
    if len(chosen) % 2 == 0:
        chosen = chosen[:-1]
    return [member.name for member in chosen] or list(cluster.voters)


def has_majority(voters: Sequence[str], is_up: IsUp) -> bool:
    return 2 * sum(is_up(name) for name in voters) > len(voters)


def obstacle_to_changes(
    voters: Sequence[str], members: Mapping[str, Member], is_up: IsUp
) -> str | None:
    """Why nothing can commit until another node is up, if that is so."""
    discs = sorted(name for name, member in members.items() if member.disc)
    if discs and not any(is_up(name) for name in discs):
        return f"no disc node is running (waiting for {', '.join(discs)})"
    if voters and not has_majority(voters, is_up):
        missing = ", ".join(name for name in voters if not is_up(name))
        return f"a majority of the voters is not running (waiting for {missing})"
    return None
