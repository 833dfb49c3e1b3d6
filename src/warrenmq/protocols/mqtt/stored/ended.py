"""Removes what the store has of sessions that a clean start has ended."""

from typing import TYPE_CHECKING, Final

from warrenmq.core.errors import BrokerError
from warrenmq.protocols.mqtt.cluster.records import ClientClaim
from warrenmq.protocols.mqtt.stored.sessions import FLIGHTS_PREFIX
from warrenmq.protocols.mqtt.tasks import Steps, pause

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.service import MqttService

_RETRY_MS: Final = 1_000
# Beyond this many, a clean start has to wait for the store.
_PENDING_MAX: Final = 16_384


class EndedSessions:
    def __init__(self, service: "MqttService") -> None:
        self._service = service
        # By vhost and client id, the last clean start that the store has yet to hear of.
        self._pending: dict[tuple[str, str], ClientClaim] = {}

    def discard(self, claim: ClientClaim) -> Steps[None]:
        store = self._service.stores.sessions(claim.vhost)
        key = FLIGHTS_PREFIX + claim.client_id.encode()
        yield store.refresh
        if key in store.index and store.index[key].stamp < claim.stamp:
            # With the old stamp, so that it cannot undo what has been written since.
            yield from store.delete(key, store.index[key].stamp)
        yield from self._service.wills.withdraw(claim)

    def discard_soon(self, claim: ClientClaim) -> Steps[None]:
        """Does not wait for the store, and tries until that is back."""
        name = (claim.vhost, claim.client_id)
        if name in self._pending:
            self._pending[name] = claim
        elif len(self._pending) < _PENDING_MAX:
            self._pending[name] = claim
            self._service.run(self._insist(name))
        else:
            yield from self.discard(claim)

    def finish(self, vhost: str, client_id: str) -> Steps[None]:
        """Before a session is resumed."""
        if (claim := self._pending.get((vhost, client_id))) is not None:
            yield from self.discard(claim)

    def _insist(self, name: tuple[str, str]) -> Steps[None]:
        done = None
        while (claim := self._pending[name]) is not done:
            try:
                if claim.vhost in self._service.broker.catalog.vhosts:
                    yield from self.discard(claim)
                done = claim
            except BrokerError:
                yield from pause(self._service.runtime, _RETRY_MS)
        del self._pending[name]
