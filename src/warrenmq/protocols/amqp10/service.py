"""What all of a node's AMQP 1.0 connections share."""

from collections.abc import Callable, Iterator
from typing import final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.statistics import LoginCounts
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Change
from warrenmq.core.message.amqp10.decoder import MessageDecoder
from warrenmq.core.message.amqp10.encoder import MessageEncoder


@final
class Amqp10Service:
    """Made for the first connection."""

    def __init__(self, broker: Broker, default_vhost: str) -> None:
        self.broker = broker
        self.default_vhost = default_vhost
        # One of each, as they keep the start of their last message.
        self.decoder = MessageDecoder()
        self.encoder = MessageEncoder()
        self.logins = broker.statistics.logins.setdefault("amqp10", LoginCounts())
        # By a queue's id and then by their links, what senders do once that queue is deleted.
        self._on_deleted: dict[int, dict[object, Callable[[], None]]] = {}
        broker.catalog.watch(self._catalog_changed)

    def watch_queue(self, queue_id: int, link: object, on_deleted: Callable[[], None]) -> None:
        self._on_deleted.setdefault(queue_id, {})[link] = on_deleted

    def forget_queue(self, queue_id: int, link: object) -> None:
        links = self._on_deleted.get(queue_id)
        if links is not None:
            links.pop(link, None)
            if not links:
                del self._on_deleted[queue_id]

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes:
            if new is None and isinstance(old, Queue) and old.id in self._on_deleted:
                self.broker.runtime.in_slices(_calls(list(self._on_deleted.pop(old.id).values())))


def _calls(actions: list[Callable[[], None]]) -> Iterator[None]:
    for action in actions:
        action()
        yield
