"""Cluster formation: nodes with the same list of names form one cluster, in any order of start.

A node joins any listed node that is in a cluster. The first disc node by name founds one, and only
once every other has answered that it is new: one that is silent may hold the cluster that this
node was in before it lost its data. A bootstrap node founds one without waiting for the silent.
"""

import asyncio
import logging
from collections.abc import Iterable
from enum import Enum
from typing import Final

from warrenmq.core.catalog.records import Record
from warrenmq.core.errors import PreconditionFailedError, UnavailableError
from warrenmq.server.config.formation import FormationSettings
from warrenmq.server.links.calls import call
from warrenmq.server.links.errors import UnreachableError, WrongCookieError
from warrenmq.server.links.names import Address
from warrenmq.server.links.registry import locate
from warrenmq.server.membership.joining import found, join
from warrenmq.server.membership.local import LocalMembership

# Only a node that is looking for a cluster answers this.
FORMATION_VERB: Final = "membership.formation"
ASK_TIMEOUT_S: Final = 3.0
# The pause between rounds doubles between these, to spare DNS and the API server.
ASK_AGAIN_MIN_S: Final = 0.1
ASK_AGAIN_MAX_S: Final = 1.0

log = logging.getLogger(__name__)


class _PeerState(Enum):
    NEW_DISC = b"disc"
    NEW_RAM = b"ram"
    # New, but it has discovered other nodes than the asker has, so it may pick another founder.
    DISAGREES = b"disagrees"
    ABSENT = b"absent"
    # It runs and is not looking, so it has a cluster, is about to found one, or will say otherwise.
    CLUSTERED = b"placed"


class Formation:
    """One search for a cluster. If this node founds it, it starts with `records`."""

    def __init__(
        self,
        local: LocalMembership,
        settings: FormationSettings,
        disc: bool,
        records: Iterable[Record],
    ) -> None:
        self._local = local
        self._settings = settings
        self._disc = disc
        self._own_state = _PeerState.NEW_DISC if disc else _PeerState.NEW_RAM
        self._records = records
        # The names that discovery last gave. Empty for a fixed list, as release 0.1.0 sends it.
        self._discovered = b""

    async def run(self) -> None:
        """Join or found a cluster, however long it takes."""
        self._local.links.register(FORMATION_VERB, self._answer)
        reported, pause_s = "", ASK_AGAIN_MIN_S
        try:
            while True:
                try:
                    return await self._join_or_found()
                except WrongCookieError:
                    raise
                except UnavailableError as obstacle:
                    if str(obstacle) != reported:
                        reported, pause_s = str(obstacle), ASK_AGAIN_MIN_S
                        log.info("waiting to form a cluster: %s", reported)
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, ASK_AGAIN_MAX_S)
        finally:
            self._local.links.unregister(FORMATION_VERB)

    async def _answer(self, discovered: bytes) -> bytes:
        if self._disc and self._settings.bootstrap_node == self._local.name:
            # It waits for nobody, so one that lacks the setting must not found a cluster too.
            return bytes(_PeerState.CLUSTERED.value)
        agrees = discovered in (b"", self._discovered)
        return bytes((self._own_state if agrees else _PeerState.DISAGREES).value)

    async def _join_or_found(self) -> None:
        """Raises `UnavailableError` with what is in the way."""
        listed = {address.node: address for address in map(locate, await self._listed())}
        others = sorted(listed.keys() - {self._local.name})
        answers = await asyncio.gather(*(self._ask(listed[name]) for name in others))
        states = dict(zip(others, answers, strict=True))
        obstacles = []
        for name in _those(states, _PeerState.CLUSTERED):
            try:
                await join(self._local, listed[name], self._disc)
                return
            except WrongCookieError:
                raise
            except UnavailableError as error:
                obstacles.append(error)
        if obstacles:
            raise obstacles[0]
        if self._local.name in listed:
            states[self._local.name] = self._own_state
        self._require_right_to_found(states)
        found(self._local, self._records)
        log.info("no listed node has a cluster, so this one founds it")

    async def _listed(self) -> list[str]:
        settings = self._settings
        names = [settings.bootstrap_node] if settings.bootstrap_node else []
        if settings.discovery is None:
            # The later entry for a name wins, and the list's may give a port.
            return [*names, *settings.nodes]
        # A pod that is not ready yet may be missing from DNS.
        names += [self._local.name, *await settings.discovery.nodes(self._local.name)]
        self._discovered = " ".join(sorted(set(names))).encode()
        return names

    def _require_right_to_found(self, states: dict[str, _PeerState]) -> None:
        settings = self._settings
        founders = {settings.bootstrap_node} if settings.bootstrap_node else set(states)
        founder = min(founders.difference(_those(states, _PeerState.NEW_RAM)), default=None)
        if founder is None and settings.discovery is None:
            raise PreconditionFailedError("no node that may found the cluster is a disc node")
        if founder != self._local.name:
            raise UnavailableError(f"{founder or 'a disc node'} is to found it")
        if settings.bootstrap_node is not None:
            return
        if silent := _those(states, _PeerState.ABSENT):
            raise UnavailableError(
                f"no answer from {', '.join(silent)}, which may have a cluster already. To found "
                f"one regardless, set cluster_formation.bootstrap_node = {founder}"
            )
        if settings.discovery is not None and not 0 < settings.target_size <= len(states):
            raise UnavailableError(
                f"{len(states)} nodes are discovered, and more may exist: founding takes as many "
                f"as cluster_formation.target_cluster_size_hint ({settings.target_size or 'unset'})"
            )
        if differing := _those(states, _PeerState.DISAGREES):
            raise UnavailableError(f"{', '.join(differing)} discovered other nodes than this one")

    async def _ask(self, address: Address) -> _PeerState:
        credentials = self._local.credentials
        try:
            answer = await call(
                credentials, address, FORMATION_VERB, self._discovered, ASK_TIMEOUT_S
            )
        except UnavailableError as error:
            absent = isinstance(error, UnreachableError) and not isinstance(error, WrongCookieError)
            return _PeerState.ABSENT if absent else _PeerState.CLUSTERED
        return _PeerState(answer)


def _those(states: dict[str, _PeerState], wanted: _PeerState) -> list[str]:
    return [name for name, state in states.items() if state is wanted]
