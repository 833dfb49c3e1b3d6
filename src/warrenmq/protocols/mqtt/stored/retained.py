"""Retained messages: one vhost's table of them, and their replay to a new subscription."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.intake import Intake
from warrenmq.core.catalog.policies.matching import MQTT_STORE_PREFIX
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.message import Message, split_address
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.mqtt.connection.deliveries import MqttDeliveries
from warrenmq.protocols.mqtt.filters import MqttSubscription
from warrenmq.protocols.mqtt.messages import is_from_mqtt, read_origin
from warrenmq.protocols.mqtt.stored.keyed import KeyedStore
from warrenmq.protocols.mqtt.tasks import SteppedTask, Steps, pause, until

RETAINED_QUEUE: Final = MQTT_STORE_PREFIX + "retained"
# The branches that a replay looks at before it lets others work.
_STEP_BRANCHES: Final = 256
_RETRY_MS: Final = 1_000

# By level. A branch's own topic, if that has a message, is under None.
_Levels = dict[bytes | None, Any]


class RetainedStore(KeyedStore):
    """Keyed by topic."""

    def __init__(self, broker: Broker, runtime: Runtime, vhost: str) -> None:
        super().__init__(broker, runtime, vhost, RETAINED_QUEUE)

    def retain(
        self, topic: bytes, message: Message, publisher: Publisher, tag: int, intake: Intake | None
    ) -> None:
        publication = read_origin(message.origin, topic)
        publication.publisher = b""
        origin, due_ms = publication.origin(True), publication.deadline_ms
        handle = self.write(topic, message.body, publisher, tag, origin=origin, due_ms=due_ms)
        if handle is not None and handle.congested and intake is not None:
            intake.wait_for(handle)

    def match(self, text: bytes) -> Iterator[bytes | None]:
        """The topics that a filter matches, and None for each branch that has none."""
        levels = text.split(b"/")
        pending = [(self._root, 0)]
        while pending:
            branch, at = pending.pop()
            level = levels[at] if at < len(levels) else None
            yield branch.get(None) if level in (None, b"#") else None
            if level in (b"+", b"#"):
                # A filter that begins with a wildcard does not match a topic that begins with "$".
                hides = branch is self._root
                pending += [
                    (child, at + (level == b"+"))
                    for name, child in reversed(branch.items())
                    if name is not None and not (hides and name.startswith(b"$"))
                ]
            elif level is not None and level in branch:
                pending.append((branch[level], at + 1))

    def index_cleared(self) -> None:
        self._root: _Levels = {}

    def index_changed(self, key: bytes, is_present: bool) -> None:
        levels, path = key.split(b"/"), [self._root]
        for level in levels:
            path.append(path[-1].setdefault(level, {}))
        if is_present:
            path[-1][None] = key
            return
        del path[-1][None]
        while levels and not path.pop():
            del path[-1][levels.pop()]


class RetainedReplay:
    """Sends one client the retained messages of its new subscriptions, as fast as it takes them."""

    def __init__(self, store: RetainedStore, deliveries: MqttDeliveries) -> None:
        self._store = store
        self._deliveries = deliveries
        self._runtime = deliveries.client.runtime
        self._filters: deque[tuple[bytes, MqttSubscription]] = deque()
        self._task: SteppedTask | None = None

    def add(self, text: bytes, subscription: MqttSubscription) -> None:
        self._filters.append((text, subscription))
        if len(self._filters) > 2 * len(self._deliveries.subscriptions):
            self._filters = deque(each for each in self._filters if self._is_wanted(each[1]))
        # What was sent before this subscription does not stand in for its retained messages.
        if self._deliveries.overtaken is None or len(self._filters) == 1:
            self._deliveries.overtaken = set()

    def start(self) -> None:
        if self._task is None and self._filters:
            self._task = SteppedTask(self._runtime, self._replay(), self._ended)
            self._task.start()

    def is_over(self) -> bool:
        return self._task is None and not self._filters

    def cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _ended(self, error: BrokerError | None) -> None:
        self._task = self._deliveries.overtaken = None

    def _is_wanted(self, subscription: MqttSubscription) -> bool:
        return self._deliveries.subscriptions.get(subscription.key) is subscription

    def _replay(self) -> Steps[None]:
        while self._filters:
            taken, self._filters = self._filters, deque()
            while taken:
                try:
                    yield self._store.refresh
                    while taken:
                        yield from self._send_matches(*taken[0])
                        taken.popleft()
                except BrokerError:
                    # Too few of the store's nodes are up. The subscription works meanwhile.
                    yield from pause(self._runtime, _RETRY_MS)

    def _send_matches(self, text: bytes, subscription: MqttSubscription) -> Steps[None]:
        store, deliveries = self._store, self._deliveries
        topics = store.match(text)
        while self._is_wanted(subscription) and (seen := list(islice(topics, _STEP_BRANCHES))):
            entries = [store.index[topic] for topic in seen if topic and topic in store.index]
            wall_ms = self._runtime.clock.wall_ms()
            ids = sorted(each.id for each in entries if not 0 < each.due_ms <= wall_ms)
            if not ids:
                yield from pause(self._runtime, 0)
            while ids and self._is_wanted(subscription):
                yield from until(deliveries.when_idle)
                picked = yield from store.read(ids)
                del ids[: len(picked)]
                for each in picked:
                    if each.message is not None and self._is_wanted(subscription):
                        self._send(each.message, subscription)

    def _send(self, record: Message, subscription: MqttSubscription) -> None:
        if is_from_mqtt(record):
            publication = read_origin(record.origin, split_address(record.address)[1])
            self._deliveries.take_retained(record, publication, subscription)
