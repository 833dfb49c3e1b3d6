"""A table of records by key, kept in a quorum queue so that it is replicated as any message is.

A write is a publish, and an empty body deletes. Each node follows the queue by browsing, and has
only an index: the id of each key's last record. The node that leads the queue removes the others.
"""

from collections import deque
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from struct import Struct
from typing import Final, NamedTuple

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.catalog.records import Queue
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.browsing.records import (
    BORROW,
    GONE,
    READ,
    Criteria,
    FoundMessage,
    Search,
)
from warrenmq.core.forwarding.proxy.consuming import ACK
from warrenmq.core.forwarding.proxy.handle import Picked
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.forwarding.proxy.queue_proxy import QueueProxy
from warrenmq.core.message.message import NO_TTL, Message, join_address, split_address
from warrenmq.core.message.properties import MESSAGE_ID, find_property, with_property
from warrenmq.core.message.tables import encode_table
from warrenmq.core.queues.rules import RELEASE
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.mqtt.messages import PERSISTENT
from warrenmq.protocols.mqtt.tasks import Answered, SteppedTask, Steps

# The exchange in a record's address. None of that name can exist, so no client can forge a record.
_MARK: Final = b"amq.mqtt"
# A record's `message_id` has these two in hexadecimal: when it is due, and its writer's stamp.
_TERMS: Final = Struct(">qq")
# The records that one request lists or removes, each some microseconds of one turn.
_PAGE: Final = 500
# A deletion stays this long, so that the other nodes come across it.
_DELETION_KEPT_MS: Final = 10_000
# After a failure to make the queue, writers are refused for this long.
_REFUSE_MS: Final = 1_000
# An index that has this many more keys than twice the queue's records is built again.
_STALE_KEYS_MAX: Final = 1_000


class KeyedEntry(NamedTuple):
    id: int
    stamp: int
    # Wall-clock time; 0 for never.
    due_ms: int


class KeyedStore:
    """One vhost's. Its queue is made at the first write."""

    def __init__(self, broker: Broker, runtime: Runtime, vhost: str, name: str) -> None:
        self.broker = broker
        self.runtime = runtime
        self.vhost = vhost
        self._name = name
        self._creation: list[Callable[[], None]] = []
        self._refusal: tuple[int, BrokerError] | None = None
        self._readers: list[Answered] = []
        self._is_following = self._is_tidying = False
        self._queue_id = 0
        self._is_leader = False
        self._start_over()

    def exists(self) -> bool:
        return (self.vhost, self._name) in self.broker.catalog.queues

    def require(self) -> None:
        """Before a write. Raises `AnswerPending` while the queue is being made."""
        if self.exists():
            return
        if self._refusal is not None and self.runtime.clock.now_ms() < self._refusal[0]:
            raise type(self._refusal[1])(f"cannot make queue '{self._name}': {self._refusal[1]}")
        raise AnswerPending(self._create)

    def write(
        self,
        key: bytes,
        body: bytes,
        publisher: Publisher,
        tag: int,
        *,
        origin: bytes = b"",
        due_ms: int = 0,
        stamp: int = 0,
    ) -> QueueProxy | None:
        """A record with a lower stamp than its key's last one counts for nothing."""
        handle = self._handle()
        if handle is not None:
            terms = with_property(PERSISTENT, MESSAGE_ID, _TERMS.pack(due_ms, stamp).hex().encode())
            record = Message(join_address(_MARK, key), terms, body, True, 0, NO_TTL, b"", origin)
            handle.publish(record, publisher, tag)
        elif tag:
            self.runtime.defer(lambda: publisher.confirm(tag, False))
        return handle

    def refresh(self, done: Answered) -> None:
        """Bring the index up to all that has reached the queue. Callers share the requests."""
        self._readers.append(done)
        if not self._is_following:
            self._is_following = True
            self.runtime.defer(self._follow)

    def read(self, ids: list[int]) -> Steps[list[Picked]]:
        """At least the first of `ids`, which ascend. One that has gone has no message."""
        handle = self._handle()
        if handle is None:
            return [Picked(each, GONE, None, None) for each in ids]
        picked: list[Picked] = yield lambda done: handle.pick(ids, READ, done)
        return picked

    def is_led_here(self) -> bool:
        handle = self._handle()
        return handle is not None and handle.is_local()

    def tidy(self) -> None:
        """Called regularly, so that the index keeps up and nothing outlasts its time."""

        def ended(_: BrokerError | None) -> None:
            self._is_tidying = False

        if not self._is_tidying:
            self._is_tidying = True
            SteppedTask(self.runtime, self._tidy(), ended).start()

    # For subclasses.

    def index_changed(self, key: bytes, is_present: bool) -> None:
        """A key has come or gone."""

    def index_cleared(self) -> None:
        """All keys have gone."""

    def fall_due(self, key: bytes, record: Message) -> Steps[None]:
        """Runs on one node, before the record is removed. If it fails, it is run again."""
        yield from ()

    def _handle(self) -> QueueProxy | None:
        queue = self.broker.catalog.queues.get((self.vhost, self._name))
        return None if queue is None else self.broker.queues.handle_of_part(queue)

    def _create(self, resume: Callable[[], None]) -> None:
        def answered(error: BrokerError | None) -> None:
            if error is not None:
                self._refusal = (self.runtime.clock.now_ms() + _REFUSE_MS, error)
            waiters, self._creation = self._creation, []
            for waiter in waiters:
                waiter()

        self._creation.append(resume)
        if len(self._creation) == 1:
            placer, arguments = self.broker.queues.placer, encode_table({"x-queue-type": "quorum"})
            queue = Queue(
                self.vhost, self._name, placer.new_id(), True, quorum=True, arguments=arguments
            )
            self.broker.changes.submit(placer.declare_queue(queue), answered)

    def _start_over(self) -> None:
        self.index: dict[bytes, KeyedEntry] = {}
        self._last_id = 0
        # The rest is kept on the leader's node only.
        self._garbage: list[int] = []
        self._deletions: deque[tuple[int, int]] = deque()
        self._due: list[tuple[int, bytes, int]] = []
        self.index_cleared()

    def _follow(self) -> None:
        def ended(error: BrokerError | None) -> None:
            for reader in readers:
                reader(error)
            self._is_following = bool(self._readers)
            if self._readers:
                self.runtime.defer(self._follow)

        readers, self._readers = self._readers, []
        SteppedTask(self.runtime, self._catch_up(), ended).start()

    def _catch_up(self) -> Steps[None]:
        handle = self._handle()
        if handle is None:
            self._start_over()
            return
        # The answer waits for the writes that are being committed.
        status = yield handle.inspect
        is_stale = len(self.index) > 2 * (status.ready + status.unacked) + _STALE_KEYS_MAX
        # A new leader has to find what the one before has left.
        is_promoted = handle.is_local() and not self._is_leader
        self._is_leader = handle.is_local()
        if is_stale or is_promoted or handle.queue.id != self._queue_id:
            self._queue_id = handle.queue.id
            self._start_over()
        through_id = 0
        while True:
            search = Search(Criteria(), _PAGE, after_id=self._last_id, through_id=through_id)
            found = yield lambda done, search=search: handle.browse(search, done)  # type: ignore[misc]
            for record in found.messages:
                self._take(record)
            if not found.last_id:
                return
            self._last_id, through_id = found.last_id, found.through_id

    def _take(self, record: FoundMessage) -> None:
        self._last_id = record.id
        exchange, key = split_address(record.address)
        terms = find_property(record.properties, MESSAGE_ID) or b""
        if exchange != _MARK or len(terms) != 2 * _TERMS.size or not terms.isalnum():
            self._discard(record.id)
            return
        due_ms, stamp = _TERMS.unpack(bytes.fromhex(terms.decode()))
        former = self.index.get(key)
        if former is not None and former.stamp > stamp:
            self._discard(record.id)
            return
        if former is not None:
            self._discard(former.id)
        if record.size:
            self.index[key] = KeyedEntry(record.id, stamp, due_ms)
            if due_ms and self._is_leader:
                self._note_due(due_ms, key, record.id)
        else:
            self.index.pop(key, None)
            if self._is_leader:
                self._deletions.append((self.runtime.now_ms() + _DELETION_KEPT_MS, record.id))
        if (former is None) == bool(record.size):
            self.index_changed(key, former is None)

    def _discard(self, record_id: int) -> None:
        if self._is_leader:
            heappush(self._garbage, record_id)

    def _note_due(self, due_ms: int, key: bytes, record_id: int) -> None:
        if len(self._due) > 2 * len(self.index) + _PAGE:
            self._due[:] = [each for each in self._due if self._is_last(each[1], each[2])]
            heapify(self._due)
        heappush(self._due, (due_ms, key, record_id))

    def _is_last(self, key: bytes, record_id: int) -> bool:
        return key in self.index and self.index[key].id == record_id

    def _tidy(self) -> Steps[None]:
        yield self.refresh
        handle = self._handle()
        if handle is None or not self._is_leader or handle.queue.id != self._queue_id:
            return
        while self._deletions and self._deletions[0][0] <= self.runtime.now_ms():
            self._discard(self._deletions.popleft()[1])
        # What a record has replaced goes before it, or that would come back to life.
        if (yield from self._remove_garbage(handle)):
            yield from self._remove_due(handle)

    def _remove_garbage(self, handle: QueueProxy) -> Steps[bool]:
        """Oldest first. Returns False if it met one that somebody else holds."""
        garbage = self._garbage
        while garbage:
            ids = [heappop(garbage) for _ in range(min(_PAGE, len(garbage)))]
            removed, is_blocked = 0, False
            try:
                for picked in (yield lambda done, ids=ids: handle.pick(ids, BORROW, done)):  # type: ignore[misc]
                    is_blocked |= picked.receipt is None and picked.state != GONE
                    if picked.receipt is not None:
                        picked.receipt.settle(RELEASE if is_blocked else ACK)
                    removed += not is_blocked
            finally:
                for each in ids[removed:]:
                    heappush(garbage, each)
            if is_blocked:
                return False
        return True

    def _remove_due(self, handle: QueueProxy) -> Steps[None]:
        due, wall_ms = self._due, self.runtime.clock.wall_ms()
        while due and due[0][0] <= wall_ms and not self._garbage:
            keys: dict[int, bytes] = {}
            while due and due[0][0] <= wall_ms and len(keys) < _PAGE:
                _, key, record_id = heappop(due)
                if self._is_last(key, record_id):
                    keys[record_id] = key
            if not keys:
                return
            ids = sorted(keys)
            try:
                for picked in (yield lambda done, ids=ids: handle.pick(ids, BORROW, done)):  # type: ignore[misc]
                    if picked.receipt is not None or picked.state == GONE:
                        self._expire(keys.pop(picked.id), picked)
            finally:
                for record_id, key in keys.items():
                    heappush(due, (wall_ms + 1, key, record_id))

    def _expire(self, key: bytes, picked: Picked) -> None:
        def ended(error: BrokerError | None) -> None:
            if picked.receipt is not None:
                picked.receipt.settle(ACK if error is None else RELEASE)
            if error is not None:
                heappush(self._due, (self.runtime.clock.wall_ms() + _REFUSE_MS, key, picked.id))
            elif self._is_last(key, picked.id):
                del self.index[key]
                self.index_changed(key, False)

        if picked.message is None or not self._is_last(key, picked.id):
            ended(None)
        else:
            SteppedTask(self.runtime, self.fall_due(key, picked.message), ended).start()


class StepConfirms(Publisher):
    """Answers a step once that many confirms are in, with whether all were positive."""

    def __init__(self, due: int, done: Callable[[bool], None]) -> None:
        self._due = due
        self._done = done
        self._is_accepted = True

    def confirm(self, tag: int, accepted: bool) -> None:
        self._due -= 1
        self._is_accepted &= accepted
        if self._due == 0:
            self._done(self._is_accepted)
