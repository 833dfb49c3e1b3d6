"""Someone who acts in a virtual host without a connection, under the rules that a client has."""

from dataclasses import dataclass

from warrenmq.admin.reach import running
from warrenmq.core.catalog.access import Access, Right
from warrenmq.core.catalog.checks import check_queue_access, require_queue
from warrenmq.core.catalog.records import Queue
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer


@dataclass(frozen=True)
class Actor:
    node: NodeServer
    access: Access
    user: str
    vhost: str

    @property
    def broker(self) -> RunningBroker:
        return running(self.node)

    def check(self, right: Right, kind: str, name: str) -> None:
        self.access.check(self.user, self.vhost, right, kind, name)

    def check_topic(self, right: Right, exchange: str, routing_key: bytes) -> None:
        self.access.check_topic(self.user, self.vhost, right, exchange, routing_key)

    def open_queue(self, right: Right, name: str) -> Queue:
        self.check(right, "queue", name)
        queue = require_queue(self.broker.catalog, self.vhost, name)
        check_queue_access(queue, None)
        return queue
