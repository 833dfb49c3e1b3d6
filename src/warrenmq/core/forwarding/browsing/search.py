"""A leader's search through its queue, oldest first. It changes nothing."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.forwarding.browsing.matching import CriteriaMatcher
from warrenmq.core.forwarding.browsing.records import Found, FoundMessage, Search
from warrenmq.core.forwarding.browsing.view import QueueView
from warrenmq.core.log.bodies.store import PIECE_BYTES
from warrenmq.core.log.messages.index import NO_ID
from warrenmq.core.log.messages.reader import MessageReader
from warrenmq.core.message.message import OVERHEAD_BYTES, Message
from warrenmq.core.routing.last_death import last_death

# Work is counted in the bytes that are read or looked through. A step takes about a millisecond.
_STEP_BYTES: Final = 128 * 1024
# Looking at one value in the headers counts as this much.
_VALUE_BYTES: Final = 64
# A request ends after this much, so that a search whose caller has gone does not run on.
_REQUEST_BYTES: Final = 16 * 1024 * 1024
# It also ends once its answer is this large.
ANSWER_BYTES: Final = 1024 * 1024


@final
class QueueSearch:
    def __init__(self, view: QueueView, search: Search) -> None:
        self._view = view
        self._messages = view.messages
        self._reader = MessageReader(view.messages)
        self._matcher = CriteriaMatcher(search.criteria)
        self._state = search.criteria.state
        self._limit: i64 = search.limit
        self._body_bytes: i64 = search.body_bytes
        self._sent_piece: i64 = search.piece
        self._counts_deaths = search.counts_deaths
        self._next_id: i64 = search.after_id + 1
        last_id = view.last_id()
        self._through_id: i64 = min(search.through_id, last_id) if search.through_id else last_id
        # In the body of `_next_id`: the next piece, and the end of the one before.
        self._piece: i64 = 0
        self._overlap = b""
        self._examined: i64 = 0
        self._looked_bytes: i64 = 0
        self._found: list[FoundMessage] = []
        self._deaths: dict[tuple[str, str], int] = {}
        self.answer_bytes: i64 = 0

    def steps(self) -> Iterator[None]:
        while self._step():
            yield

    def result(self) -> Found:
        deaths = [(reason, source, count) for (reason, source), count in self._deaths.items()]
        last_id = 0 if self._advance() == NO_ID else self._next_id - 1
        return Found(self._found, deaths, self._examined, last_id, self._through_id)

    def _step(self) -> bool:
        """Returns whether there is more to do."""
        pause_at = self._work() + _STEP_BYTES
        while self._work() < pause_at:
            message_id = self._advance()
            if message_id == NO_ID:
                return False
            if self._examine(message_id):
                self._next_id += 1
                self._piece = 0
                self._examined += 1
                if (
                    len(self._found) >= self._limit
                    or self.answer_bytes >= ANSWER_BYTES
                    or self._work() >= _REQUEST_BYTES
                ):
                    return False
        return True

    def _work(self) -> i64:
        return (
            self._looked_bytes + self._reader.read_bytes + self._matcher.values_seen * _VALUE_BYTES
        )

    def _advance(self) -> i64:
        """The id to examine now, or NO_ID. The one of the last step may have left the queue."""
        message_id = self._messages.find(self._next_id)
        if message_id == NO_ID or message_id > self._through_id:
            return NO_ID
        if message_id != self._next_id:
            self._next_id = message_id
            self._piece = 0
        return message_id

    def _examine(self, message_id: i64) -> bool:
        """Returns False if more of its headers or body has to be looked through."""
        self._looked_bytes += OVERHEAD_BYTES
        if self._state and self._view.state_of(message_id) != self._state:
            return True
        message = self._reader.peek(message_id)
        if message is None:
            return True
        self._looked_bytes += len(message.properties)
        if not self._matcher.fits(message):
            return True
        if not self._matcher.look_through_headers():
            return False
        if self._matcher.needs_body() and not self._is_in_next_piece(message_id, message):
            return self._piece * PIECE_BYTES >= self._reader.size_of(message_id, message)
        if self._counts_deaths:
            self._count(message)
        else:
            self._list(message_id, message)
        return True

    def _is_in_next_piece(self, message_id: i64, message: Message) -> bool:
        text = self._matcher.text
        piece = self._reader.piece_of(message_id, message, self._piece)
        self._looked_bytes += len(piece)
        window = self._overlap + piece if self._piece else piece
        self._piece += 1
        if len(piece) == PIECE_BYTES:
            self._overlap = piece[-len(text) :]
        return text in window.lower()

    def _count(self, message: Message) -> None:
        death = last_death(message.properties)
        key = ("", "") if death is None else (death.reason, death.queue)
        if key not in self._deaths:
            self.answer_bytes += OVERHEAD_BYTES + len(key[0]) + len(key[1])
        self._deaths[key] = self._deaths.get(key, 0) + 1

    def _list(self, message_id: i64, message: Message) -> None:
        view, reader = self._view, self._reader
        size = reader.size_of(message_id, message)
        has_body = self._body_bytes > 0 and self._sent_piece * PIECE_BYTES < size
        body = reader.piece_of(message_id, message, self._sent_piece) if has_body else b""
        self._looked_bytes += len(body)
        body = body[: self._body_bytes]
        self.answer_bytes += OVERHEAD_BYTES + len(message.properties) + len(body)
        self._found.append(
            FoundMessage(
                message_id,
                view.state_of(message_id),
                view.is_redelivered(message_id),
                view.returns_of(message_id),
                message.expires_at_ms,
                message.address,
                message.properties,
                size,
                body,
            )
        )
