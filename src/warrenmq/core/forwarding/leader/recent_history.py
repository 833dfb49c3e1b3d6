"""An `x-recent-history` exchange's last messages on their leader, and their replay."""

from typing import final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.control import Answer, ReplayHistory
from warrenmq.core.forwarding.leader.context import LeaderContext
from warrenmq.core.forwarding.leader.dead_letters import IN_FLIGHT_BYTES
from warrenmq.core.forwarding.leader.dispatcher import Dispatcher
from warrenmq.core.forwarding.leader.session import NodeSession
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.log.messages.index import NO_ID
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.queues.rules import QueueRules
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.routing.history import as_published, routing_keys_of


@final
class HistoryDispatcher(Dispatcher):
    """The dispatcher of a history queue. It has no consumers, and its length limit trims it."""

    def _as_stored(self, messages: list[Message], wall_ms: i64) -> list[Message]:
        """A message's own delivery mode and TTL apply from when it reaches a bound queue."""
        return [
            Message(
                each.address, each.properties, each.body, True, 0, NO_TTL, each.history, each.origin
            )
            for each in messages
        ]


@final
class HistoryReplay(Publisher):
    """Copies the history to a new binding's destination, a window at a time, oldest first."""

    def __init__(
        self,
        context: LeaderContext,
        leader: LogLeader,
        rules: QueueRules,
        session: NodeSession,
        request: ReplayHistory,
    ) -> None:
        self._context = context
        self._leader = leader
        self._session = session
        self._request = request.request
        self._binding = request.binding
        self._next_id: i64 = 1
        self._last_id = rules.backlog.visible_id
        # After a burst, trimming takes several turns.
        for _ in range(rules.backlog.ready() - (rules.settings.max_length or 0)):
            self._next_id = leader.log.messages.find(self._next_id) + 1
        self._unconfirmed: i64 = 0
        self._scan = PropertyScan()

    def send_window(self) -> None:
        # The node asks again in its next session.
        if not self._session.is_open:
            return
        messages = self._leader.log.messages
        weight: i64 = 0
        # Counts as unconfirmed itself, as a queue that is down refuses at once.
        self._unconfirmed += 1
        while weight < IN_FLIGHT_BYTES:
            message_id = messages.find(self._next_id)
            if message_id == NO_ID or message_id > self._last_id:
                if not weight:
                    self._session.send(Answer(self._request))
                    return
                break
            stored = messages.get_if_readable(message_id)
            if stored is None:
                break
            self._send(stored)
            weight += stored.weight
            self._next_id = message_id + 1
        self.confirm(1, True)

    def confirm(self, tag: i64, accepted: bool) -> None:
        self._unconfirmed -= 1
        if not self._unconfirmed:
            self._leader.runtime.call_later(0, self.send_window)

    def _send(self, stored: Message) -> None:
        self._scan.read(stored.properties)
        message = as_published(stored, stored.properties, stored.history, self._scan)
        for queue in self._destinations(stored):
            self._unconfirmed += 1
            self._context.handle(queue).publish(message, self, 1)

    def _destinations(self, stored: Message) -> list[Queue]:
        context, vhost, name = self._context, self._binding.vhost, self._binding.destination
        if self._binding.to_queue:
            queue = context.catalog.queues.get((vhost, name))
            return [] if queue is None else [queue]
        keys = routing_keys_of(stored, self._scan)
        return context.router.route(vhost, name, keys, stored.properties)
