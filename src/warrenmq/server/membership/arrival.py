"""Builds the command with which a starting node records its boot, address and etcd version."""

import asyncio
from typing import Final

from warrenmq.core.catalog.levels import TOP_LEVEL
from warrenmq.core.catalog.records import Member
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.members.commands import Arrive
from warrenmq.core.members.peers import Peers
from warrenmq.server.membership.local import LocalMembership
from warrenmq.server.stores.etcd.program import EtcdProgram

_POLL_S: Final = 0.02


async def arrive_command(
    local: LocalMembership, peers: Peers, catalog: Catalog, program: EtcdProgram
) -> Arrive:
    def others() -> list[Member]:
        return [member for member in catalog.members.values() if member.name != local.name]

    etcd = await program.version() if others() else None
    # Transient exchanges go if no node has kept running. That is worth a moment, to be sure.
    if any(not exchange.durable for exchange in catalog.exchanges.values()):
        while _awaits_evidence(peers, others()):
            await asyncio.sleep(_POLL_S)
    ended = {member.name: member.boot for member in others() if _has_ended(peers, member)}
    has_etcd = etcd is not None
    return Arrive(local.name, local.host, local.port, has_etcd, peers.boot, ended, TOP_LEVEL, etcd)


def _has_ended(peers: Peers, member: Member) -> bool:
    """Whether the boot in which it last opened for clients is over."""
    if peers.is_up(member.name):
        return peers.boot_of(member.name) != member.boot
    return peers.has_ended(member.name)


def _awaits_evidence(peers: Peers, members: list[Member]) -> bool:
    doubtful = [member.name for member in members if not _has_ended(peers, member)]
    return bool(doubtful) and all(map(peers.may_end_soon, doubtful))
