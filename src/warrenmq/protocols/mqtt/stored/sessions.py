"""The table of what sessions keep beside their queues: delayed wills, and the state of QoS 2."""

from collections.abc import Callable
from typing import Final

from msgspec import Struct, msgpack

from warrenmq.core.broker.broker import Broker
from warrenmq.core.catalog.policies.matching import MQTT_STORE_PREFIX
from warrenmq.core.errors import UnavailableError
from warrenmq.core.message.message import Message
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.mqtt.stored.keyed import KeyedStore, StepConfirms
from warrenmq.protocols.mqtt.tasks import Steps

SESSIONS_QUEUE: Final = MQTT_STORE_PREFIX + "sessions"
# A key is one of these, and then the client's id.
WILL_PREFIX: Final = b"will:"
FLIGHTS_PREFIX: Final = b"qos2:"


class StoredWill(Struct):
    topic: bytes
    payload: bytes
    qos: int
    retain: bool
    # As in a PUBLISH, from their length on.
    properties: bytes


class StoredFlights(Struct):
    """A session's unfinished exchanges of packets at QoS 2, each by its packet's id."""

    # The name by which queues know this session's numbers, and the last number given.
    producer: str
    last_number: int = 0
    # From the client: each message's number, or 0 once all its queues have confirmed it.
    received: dict[int, int] = {}
    # To the client: each message's id in the session's queue, or 0 if it came from none.
    sent: dict[int, int] = {}
    queue_id: int = 0
    # Whether the session has a queue. If so, it ends when it has none left.
    has_queue: bool = False


class SessionStore(KeyedStore):
    def __init__(
        self,
        broker: Broker,
        runtime: Runtime,
        vhost: str,
        publish_will: Callable[[str, StoredWill], Steps[None]],
    ) -> None:
        super().__init__(broker, runtime, vhost, SESSIONS_QUEUE)
        self._publish_will = publish_will

    def fetch(self, key: bytes) -> Steps[bytes]:
        """After a refresh. Empty if there is no such record."""
        while key in self.index:
            record_id = self.index[key].id
            (picked,) = yield from self.read([record_id])
            if picked.message is not None:
                return picked.message.body
            # It may have been replaced meanwhile.
            yield self.refresh
            if key in self.index and self.index[key].id == record_id:
                del self.index[key]
        return b""

    def delete(self, key: bytes, stamp: int) -> Steps[None]:
        if not (yield lambda done: self.write(key, b"", StepConfirms(1, done), 1, stamp=stamp)):
            raise UnavailableError("the state of QoS 2 could not be stored")

    def fall_due(self, key: bytes, record: Message) -> Steps[None]:
        if key.startswith(WILL_PREFIX):
            yield from self._publish_will(self.vhost, msgpack.decode(record.body, type=StoredWill))
