"""Client ids, each of which has one connection in the whole cluster.

A node announces each connection with a stamp, and answers CONNECT once the others have acted on
that. Every stamp is above all that its node has seen, so the later of two connections wins whatever
the clocks say. Two that were made on either side of a partition meet when it heals.
"""

# Interpreted: it is not on a message's path.

from collections.abc import Iterator
from typing import Protocol

from warrenmq.core.runtime import Runtime
from warrenmq.protocols.mqtt.cluster.records import ClientClaim


class IdHolder(Protocol):
    def take_over(self, resumes: bool) -> None:
        """Another connection has its id now, and may go on with its session."""


class ClientIds:
    def __init__(self, runtime: Runtime, node: str) -> None:
        self._runtime = runtime
        self._node = node
        self._last_stamp = 0
        self._held: dict[tuple[str, str], tuple[int, IdHolder]] = {}

    def claim(self, vhost: str, client_id: str, resumes: bool, holder: IdHolder) -> ClientClaim:
        self._last_stamp = max(self._last_stamp + 1, 1000 * self._runtime.clock.wall_ms())
        claim = ClientClaim(vhost, client_id, self._last_stamp, resumes)
        former = self._held.get((vhost, client_id))
        self._held[vhost, client_id] = (claim.stamp, holder)
        if former is not None:
            former[1].take_over(resumes)
        return claim

    def release(self, vhost: str, client_id: str, holder: IdHolder) -> None:
        held = self._held.get((vhost, client_id))
        if held is not None and held[1] is holder:
            del self._held[vhost, client_id]

    def is_held(self, vhost: str, client_id: str) -> bool:
        return (vhost, client_id) in self._held

    def take_claim(self, node: str, claim: ClientClaim) -> ClientClaim | None:
        """Returns this node's own claim, if that is the later one."""
        self._last_stamp = max(self._last_stamp, claim.stamp)
        held = self._held.get((claim.vhost, claim.client_id))
        if held is None:
            return None
        if (held[0], self._node) > (claim.stamp, node):
            return ClientClaim(claim.vhost, claim.client_id, held[0], True)
        held[1].take_over(claim.resumes)
        return None

    def claims(self) -> Iterator[ClientClaim]:
        """May be read slowly."""
        for key in list(self._held):
            if key in self._held:
                yield ClientClaim(*key, self._held[key][0], True)
