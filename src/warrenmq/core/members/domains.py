"""Failure domains: the groups of nodes that may fail together, and choosing nodes across them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from warrenmq.core.catalog.records import Member


def domains_of(member: Member) -> tuple[str, ...]:
    """One name for each kind of domain, the widest first. A node shares "" with nobody."""
    return (member.zone,)


def spread(ranked: Sequence[Member], count: int, taken: Sequence[Member] = ()) -> list[Member]:
    """Choose `count` to add to `taken`, each the first of those whose domains have the fewest."""
    if not any(any(domains_of(member)) for member in ranked):
        return list(ranked[:count])
    chosen: list[Member] = []
    rest = list(ranked)
    while rest and len(chosen) < count:
        used = Counter(
            domain for member in (*taken, *chosen) for domain in enumerate(domains_of(member))
        )
        crowding = [
            [used[kind, name] if name else 0 for kind, name in enumerate(domains_of(member))]
            for member in rest
        ]
        chosen.append(rest.pop(crowding.index(min(crowding))))
    return chosen


def fullest_zone(members: Iterable[Member]) -> tuple[str, int]:
    """The zone with the most of these members, and how many. ("", 0) if none names a zone."""
    counts = Counter(member.zone for member in members if member.zone)
    return counts.most_common(1)[0] if counts else ("", 0)


def outlasts_any_zone(voters: Sequence[Member]) -> bool:
    """Whether a majority of these is left, whichever zone is lost."""
    return 2 * fullest_zone(voters)[1] < len(voters)
