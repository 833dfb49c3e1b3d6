"""Cluster formation: nodes with the same list of names form one cluster, in any order of start.

A node joins any listed node that is in a cluster. If it finds none, only the first disc node by
name founds one, so two can never decide to at the same time.
"""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Final

from warrenmq.core.catalog.records import Record
from warrenmq.core.errors import PreconditionFailedError, UnavailableError
from warrenmq.server.links.calls import call
from warrenmq.server.links.errors import UnreachableError, WrongCookieError
from warrenmq.server.links.names import Address
from warrenmq.server.links.registry import locate
from warrenmq.server.membership.joining import found, join
from warrenmq.server.membership.local import LocalMembership

# Only a node that is looking for a cluster answers this.
FORMATION_VERB: Final = "membership.formation"
ASK_TIMEOUT_S: Final = 3.0
ASK_AGAIN_S: Final = 0.1

log = logging.getLogger(__name__)


class _PeerState(Enum):
    NEW_DISC = b"disc"
    NEW_RAM = b"ram"
    ABSENT = b"absent"
    # It runs and is not looking, so it has a cluster or is about to say otherwise.
    CLUSTERED = b"placed"


async def form(
    local: LocalMembership, nodes: Sequence[str], disc: bool, records: Iterable[Record]
) -> None:
    """Join or found a cluster, however long it takes. A new one starts with `records`."""

    async def answer(_: bytes) -> bytes:
        return bytes((_PeerState.NEW_DISC if disc else _PeerState.NEW_RAM).value)

    local.links.register(FORMATION_VERB, answer)
    try:
        reported = ""
        while (obstacle := await _join_or_found(local, nodes, disc, records)) is not None:
            if obstacle != reported:
                reported = obstacle
                log.info("waiting to form a cluster: %s", obstacle)
            await asyncio.sleep(ASK_AGAIN_S)
    finally:
        local.links.unregister(FORMATION_VERB)


async def _join_or_found(
    local: LocalMembership, nodes: Sequence[str], disc: bool, records: Iterable[Record]
) -> str | None:
    """Returns what is in the way, if this node has no cluster yet."""
    listed = {address.node: address for address in map(locate, nodes)}
    is_listed = listed.pop(local.name, None) is not None
    answers = await asyncio.gather(*(_ask(local, address) for address in listed.values()))
    states = dict(sorted(zip(listed, answers, strict=True), key=lambda pair: pair[0]))

    obstacle = None
    for name in (name for name, state in states.items() if state is _PeerState.CLUSTERED):
        try:
            await join(local, listed[name], disc)
        except WrongCookieError:
            raise
        except UnavailableError as error:
            obstacle = obstacle or str(error)
        else:
            return None
    if obstacle is not None:
        return obstacle

    founders = [name for name, state in states.items() if state is not _PeerState.NEW_RAM]
    if disc and is_listed and all(local.name < name for name in founders):
        found(local, records)
        log.info("no listed node has a cluster, so this one founds it")
        return None
    if not founders:
        raise PreconditionFailedError("no node in cluster_formation.classic_config is a disc node")
    return f"{founders[0]} is to found it"


async def _ask(local: LocalMembership, address: Address) -> _PeerState:
    try:
        return _PeerState(
            await call(local.credentials, address, FORMATION_VERB, b"", ASK_TIMEOUT_S)
        )
    except UnavailableError as error:
        absent = isinstance(error, UnreachableError) and not isinstance(error, WrongCookieError)
        return _PeerState.ABSENT if absent else _PeerState.CLUSTERED
