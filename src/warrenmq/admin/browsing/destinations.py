"""Where a moved or copied message goes: straight into a queue, with no routing."""

from itertools import count

from warrenmq.admin.browsing.report import NO_DEATH
from warrenmq.core.catalog.parts import parts_of
from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.browsing.records import Outcome
from warrenmq.core.forwarding.browsing.transfer import MISSING, SKIPPED, Destination
from warrenmq.core.forwarding.proxy.queue_proxy import QueueProxy
from warrenmq.core.message.message import Message
from warrenmq.core.routing.history import without_deaths
from warrenmq.core.routing.last_death import last_death
from warrenmq.core.routing.partition_keys import NO_KEY, partition_for
from warrenmq.server.broker import RunningBroker


class Destinations:
    def __init__(self, broker: RunningBroker, vhost: str) -> None:
        self._broker = broker
        self._vhost = vhost
        self._parts: dict[int, list[QueueProxy]] = {}
        self._turns = count()

    def named(self, name: str, message: Message) -> Destination | Outcome:
        """It keeps its address and properties. Its TTL starts again."""
        queue = self._broker.catalog.queues.get((self._vhost, name))
        if queue is None:
            return Outcome(SKIPPED, name, MISSING)
        sent = message.stamped(message.persistent, 0)
        sent.history = without_deaths(message.history)
        return Destination(self._part_for(queue, message), sent)

    def where_it_died(self, letter: Message) -> Destination | Outcome:
        death = last_death(letter.properties)
        restored = death and death.restored(letter)
        if death is None or restored is None:
            return Outcome(SKIPPED, "", NO_DEATH)
        return self.named(death.queue, restored)

    def _part_for(self, queue: Queue, message: Message) -> QueueProxy:
        if queue.id not in self._parts:
            self._parts[queue.id] = list(map(self._broker.queues.handle_of_part, parts_of(queue)))
        parts = self._parts[queue.id]
        index = partition_for(message.properties, len(parts)) if queue.partitions else 0
        if index != NO_KEY:
            return parts[index]
        led = [part for part in parts if part.has_leader()] or parts
        return led[next(self._turns) % len(led)]
