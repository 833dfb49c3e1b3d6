"""Builds the command with which a starting node records its boot, address and etcd version."""

import asyncio
from typing import Final

from warrenmq.core.catalog.levels import TOP_LEVEL
from warrenmq.core.catalog.machines import is_first_core, machine_of, machines_among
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

    def is_over(member: Member) -> bool:
        # The cores of a machine that is starting wait for the first, and have no clients yet.
        is_waiting = not local.rejoins and machine_of(member.name) == local.name
        return is_waiting or _has_ended(peers, member)

    may_vote = is_first_core(local.name) and len(machines_among(catalog.members)) > 1
    etcd = await program.version() if may_vote else None
    # Transient exchanges go if no node has kept running. That is worth a moment, to be sure.
    if any(not exchange.durable for exchange in catalog.exchanges.values()):
        while _awaits_evidence(peers, [member.name for member in others() if not is_over(member)]):
            await asyncio.sleep(_POLL_S)
    ended = {member.name: member.boot for member in others() if is_over(member)}
    address = local.name, local.host, local.port
    return Arrive(*address, etcd is not None, peers.boot, ended, TOP_LEVEL, etcd, local.rejoins)


def _has_ended(peers: Peers, member: Member) -> bool:
    """Whether the boot in which it last opened for clients is over."""
    if peers.is_up(member.name):
        return peers.boot_of(member.name) != member.boot
    return peers.has_ended(member.name)


def _awaits_evidence(peers: Peers, doubtful: list[str]) -> bool:
    return bool(doubtful) and all(map(peers.may_end_soon, doubtful))
