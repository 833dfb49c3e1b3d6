"""What a link does to each message that it carries."""

from typing import final

from warrenmq.bridges.pump import rewritten
from warrenmq.core.message.message import Message, join_address, split_address
from warrenmq.core.message.properties import USER_ID, with_property
from warrenmq.core.routing.federation import ExchangeTrail, QueueTrail, may_travel


@final
class ExchangeMarker:
    """Readdresses messages to a federated exchange, and drops those that have gone far enough."""

    def __init__(
        self,
        trail: ExchangeTrail,
        cluster: bytes,
        vhost: bytes,
        exchange: bytes,
        max_hops: int,
        trusts_user_id: bool,
    ) -> None:
        self._trail = trail
        self._cluster = cluster
        self._vhost = vhost
        self._exchange = exchange
        self._max_hops = max_hops
        self._trusts_user_id = trusts_user_id

    def rewrite(self, message: Message, redelivered: bool) -> Message | None:
        # The upstream may not have checked, or did so before `max-hops` was lowered.
        if not may_travel(message.properties, self._max_hops, self._cluster, self._vhost):
            return None
        properties = self._trail.mark(message.properties, redelivered)
        address = join_address(self._exchange, split_address(message.address)[1])
        return rewritten(message, address, _as_trusted(properties, self._trusts_user_id))


@final
class QueueMarker:
    """Readdresses messages to a federated queue."""

    def __init__(self, trail: QueueTrail, queue: bytes, trusts_user_id: bool) -> None:
        self._trail = trail
        self._address = join_address(b"", queue)
        self._trusts_user_id = trusts_user_id

    def rewrite(self, message: Message, redelivered: bool) -> Message | None:
        exchange, key = split_address(message.address)
        properties = self._trail.mark(message.properties, exchange, key, redelivered)
        return rewritten(message, self._address, _as_trusted(properties, self._trusts_user_id))


def _as_trusted(properties: bytes, trusts_user_id: bool) -> bytes:
    has_user_id = properties[1] & USER_ID != 0
    if trusts_user_id or not has_user_id:
        return properties
    return with_property(properties, USER_ID, None)
