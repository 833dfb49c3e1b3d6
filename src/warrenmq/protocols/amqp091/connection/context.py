"""What the channels of one connection share: who the client is, and what it may do."""

from base64 import urlsafe_b64encode
from typing import final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.exclusive import ExclusiveQueues
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.throttle import CONGESTED, Throttle
from warrenmq.core.broker.work import WorkQueue
from warrenmq.core.catalog.access import Right
from warrenmq.core.catalog.checks import check_queue_access, require_queue
from warrenmq.core.catalog.records import Owner, Queue
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.connection.handshake import Terms
from warrenmq.protocols.amqp091.connection.outbox import Outbox


@final
class ConnectionContext:
    def __init__(
        self,
        broker: Broker,
        runtime: Runtime,
        connection: int,
        terms: Terms,
        outbox: Outbox,
        throttle: Throttle,
        work: WorkQueue,
        intake: Intake,
    ) -> None:
        self.broker = broker
        # The connection's own scope: a fault in what runs under it closes only the connection.
        self.runtime = runtime
        self.work = work
        self.intake = intake
        self.terms = terms
        self.outbox = outbox
        self.throttle = throttle
        self.user = terms.user
        self.vhost = terms.vhost
        self.owner = Owner(broker.peers.name, broker.peers.boot, connection)
        self.exclusive_queues = ExclusiveQueues(broker)
        self.routes = broker.routes.table_for(self.vhost, self.user)
        self.traffic = broker.statistics.open_connection(self.vhost)
        self._congested: set[QueueHandle] = set()

    def end(self) -> None:
        self.intake.congestion_cleared()
        self.broker.quotas.remove_connection(self.vhost, self.user)
        self.broker.statistics.close_connection(self.traffic)

    def check(self, right: Right, kind: str, name: str) -> None:
        self.broker.access.check(self.user, self.vhost, right, kind, name)

    def check_topic(self, right: Right, exchange: str, routing_key: bytes) -> None:
        self.broker.access.check_topic(self.user, self.vhost, right, exchange, routing_key)

    def open_queue(self, name: str) -> Queue:
        """The queue, unless it is missing or exclusive to another connection."""
        queue = require_queue(self.broker.catalog, self.vhost, name)
        check_queue_access(queue, self.owner)
        return queue

    def unique_name(self, prefix: str) -> str:
        random = urlsafe_b64encode(self.broker.runtime.random.randbytes(16))
        return prefix + random.decode().rstrip("=")

    def wait_for(self, handle: QueueHandle) -> None:
        """Read no more from this client until the queue has caught up."""
        if handle not in self._congested:
            self._congested.add(handle)
            self.throttle.hold(CONGESTED)
            handle.when_clear(lambda: self.runtime.run(lambda: self._cleared(handle)))

    def _cleared(self, handle: QueueHandle) -> None:
        self._congested.discard(handle)
        if not self._congested:
            self.throttle.release(CONGESTED)
            self.intake.congestion_cleared()
