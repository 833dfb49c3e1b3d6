"""One backup's snapshot of a queue, turned into excerpts in the form of the file."""

# Interpreted: only a backup uses it.

from collections.abc import Iterator
from typing import Final

from msgspec import msgpack

from warrenmq.core.catalog.kinds import DELAY
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.forwarding.backup.records import Excerpt
from warrenmq.core.forwarding.browsing.records import READY
from warrenmq.core.forwarding.browsing.view import QueueView
from warrenmq.core.log.bodies.registry import Body
from warrenmq.core.log.bodies.store import PIECE_BYTES
from warrenmq.core.log.snapshot import MessageSnapshot, SnapshotDamagedError
from warrenmq.core.message.message import OVERHEAD_BYTES, Message, split_address
from warrenmq.core.message.saved import SavedMessage
from warrenmq.core.routing.delays import read_retry

# An excerpt ends at this weight. A restore adds each in one turn of the leader's loop.
EXCERPT_BYTES: Final = 1024 * 1024
# About a millisecond's work.
_STEP_BYTES: Final = 64 * 1024


class SnapshotReader:
    def __init__(self, catalog: Catalog, queue: Queue, view: QueueView, through_id: int) -> None:
        self._catalog = catalog
        self._queue = queue
        self._view = view
        self.snapshot = MessageSnapshot(view.messages, through_id)
        # The counts of those that have left the queue since.
        self._returns: dict[int, int] = {}
        # None marks a place to pause at.
        self.excerpts = self._excerpts()

    def keep(self, message_id: int) -> None:
        if self.snapshot.keep(message_id) and (returns := self._view.returns_of(message_id)):
            self._returns[message_id] = returns

    def _excerpts(self) -> Iterator[Excerpt | None]:
        batch: list[SavedMessage] = []
        weight, pause_at = 0, _STEP_BYTES
        for message_id, message, body in self.snapshot.read():
            saved = self._saved(message_id, message, body)
            batch.append(saved)
            weight += OVERHEAD_BYTES + len(saved.properties) + len(saved.origin) + saved.size
            if weight >= EXCERPT_BYTES or saved.size > PIECE_BYTES:
                yield Excerpt(msgpack.encode(batch), len(batch), False)
                batch, weight, pause_at = [], 0, _STEP_BYTES
                for start in range(PIECE_BYTES, saved.size, PIECE_BYTES):
                    yield Excerpt(self._piece(message, body, start), 0, False)
            elif weight >= pause_at:
                pause_at = weight + _STEP_BYTES
                yield None
        yield Excerpt(msgpack.encode(batch) if batch else b"", len(batch), True)

    def _saved(self, message_id: int, message: Message, body: Body | None) -> SavedMessage:
        view, history, only_to = self._view, message.history, None
        if self._queue.kind is DELAY and (retry := read_retry(history)) is not None:
            # A queue's id means nothing to another cluster.
            target = self._catalog.queues_by_id.get(retry.queue_id)
            history, only_to = retry.history, "" if target is None else target.name
        # One that is not ready now has been with a consumer, whatever it was at the moment.
        redelivered = not self._queue.kind.is_hidden and (
            view.state_of(message_id) != READY or view.is_redelivered(message_id)
        )
        return SavedMessage(
            *split_address(message.address),
            message.properties,
            self._piece(message, body, 0),
            message.size if body is None else body.size,
            message.persistent,
            message.priority,
            message.ttl_ms,
            message.expires_at_ms,
            redelivered,
            self._returns.pop(message_id, 0) or view.returns_of(message_id),
            history,
            message.origin,
            only_to,
        )

    def _piece(self, message: Message, body: Body | None, start: int) -> bytes:
        if body is None:
            return message.body[start : start + PIECE_BYTES]
        piece = self._view.messages.disk.store.read_piece(body, start // PIECE_BYTES)
        if not piece:
            raise SnapshotDamagedError
        return piece
