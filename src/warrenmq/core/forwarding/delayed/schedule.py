"""A log's messages in the order of their times, with nothing in memory for most of them.

It is a merge sort from disk. The log is cut into chunks, of which only the earliest time is
remembered. When that time is near, the chunk is read, and its next few messages are held.
"""

from heapq import heappop, heappush
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.messages.index import NO_ID, MessageIndex
from warrenmq.core.message.message import Message

CHUNK_BYTES: Final = 1024 * 1024
# What is held stays within a few times this. Less means that each chunk is read more often.
HELD_BYTES: Final = 16 * 1024 * 1024
# A chunk is read this long before its time, and nothing is held that is further off than that.
READ_AHEAD_MS: Final = 1_000
HOLD_AHEAD_MS: Final = 60_000
# The most that one turn reads or sends, so that the node stays responsive.
BYTES_PER_TURN: Final = 4 * 1024 * 1024

_NEVER: Final = 1 << 60


@final
class _Chunk:
    """The ids from `first_id` up to `end_id`."""

    def __init__(self, first_id: i64) -> None:
        self.first_id = first_id
        self.end_id = first_id
        self.weight: i64 = 0
        # Only its last message can have a huge body, as that fills a chunk.
        self.last_id: i64 = NO_ID
        # The earliest time among the messages that are not held.
        self.next_ms: i64 = _NEVER
        # The last message held by the last read. When that is handed out, it is read again.
        self.trigger_id: i64 = NO_ID
        # The time under which it waits to be read. Other entries for it are outdated.
        self.listed_ms: i64 = _NEVER
        self.is_open = True


@final
class Schedule:
    """Delayed messages by their `expires_at_ms`. Equal times keep the log's order."""

    def __init__(self, messages: MessageIndex) -> None:
        self._messages = messages
        self._last = _Chunk(1)
        self._chunks: i64 = 1
        self._committed_id: i64 = 0
        self._budget: i64 = 0
        # Heaps by time, then id; a serial number keeps chunks from being compared.
        self._held: list[tuple[int, int, Message, _Chunk]] = []
        self._unread: list[tuple[int, int, int, _Chunk]] = []
        self._serial = 0
        self.held_bytes: i64 = 0
        # Held, or handed out and not yet settled.
        self._taken: set[int] = set()

    def begin_turn(self, committed_id: i64) -> None:
        self._committed_id = committed_id
        self._budget = BYTES_PER_TURN

    def settled(self, message_id: i64) -> None:
        self._taken.discard(message_id)

    def is_turn_spent(self) -> bool:
        return self._budget <= 0

    def due(self, wall_ms: i64) -> Message | None:
        """The earliest message, if its time has come. It stays the earliest until `pop`."""
        if self._last.end_id <= self._committed_id:
            self._take_in_new(wall_ms)
        while self._budget > 0:
            if self._held and self._held[0][0] <= wall_ms and not self._is_unread_earlier():
                return self._held[0][2]
            if not self._unread or self._unread[0][0] > wall_ms + self._read_ahead_ms():
                break
            listed_ms, _, _, chunk = self._unread[0]
            if listed_ms != chunk.listed_ms:
                heappop(self._unread)
            elif chunk.last_id in self._taken or self._is_readable(chunk.last_id):
                heappop(self._unread)
                self._read(chunk, wall_ms)
        return None

    def due_id(self) -> i64:
        return self._held[0][1]

    def pop(self) -> None:
        _, message_id, message, chunk = heappop(self._held)
        self.held_bytes -= message.weight
        self._budget -= message.weight
        if message_id == chunk.trigger_id:
            chunk.trigger_id = NO_ID
            self._list(chunk)

    def next_ms(self) -> i64:
        """When `due` should next be asked; 0 for no such time."""
        earliest: i64 = self._held[0][0] if self._held else _NEVER
        if self._unread:
            earliest = min(earliest, i64(self._unread[0][0]) - self._read_ahead_ms())
        return 0 if earliest == _NEVER else earliest

    def _read_ahead_ms(self) -> i64:
        """Each read holds at least one message, so large ones could otherwise fill the memory."""
        return READ_AHEAD_MS if self.held_bytes < 2 * HELD_BYTES else 0

    def _is_readable(self, message_id: i64) -> bool:
        """If not, a huge body is being read, and the turn ends."""
        if self._messages.is_readable(message_id):
            return True
        self._budget = 0
        return False

    def _is_unread_earlier(self) -> bool:
        if not self._unread:
            return False
        unread, held = self._unread[0], self._held[0]
        return unread[0] < held[0] or (unread[0] == held[0] and unread[1] <= held[1])

    def _take_in_new(self, wall_ms: i64) -> None:
        """Also reads what an earlier leader left, a turn's worth at a time."""
        while self._budget > 0:
            message_id = self._messages.find(self._last.end_id)
            if message_id == NO_ID or message_id > self._committed_id:
                self._last.end_id = self._committed_id + 1
                return
            if not self._is_readable(message_id):
                return
            message = self._messages.get(message_id)
            if self._last.weight >= CHUNK_BYTES:
                self._start_chunk(message_id)
            chunk = self._last
            chunk.last_id = message_id
            chunk.end_id = message_id + 1
            # Without its message the log is damaged, and the next leader has it again.
            if message is not None:
                self._note(chunk, message_id, message, wall_ms)

    def _note(self, chunk: _Chunk, message_id: i64, message: Message, wall_ms: i64) -> None:
        chunk.weight += message.weight
        self._budget -= message.weight
        due_ms = message.expires_at_ms
        if due_ms <= wall_ms + READ_AHEAD_MS and self.held_bytes < HELD_BYTES:
            self._hold(chunk, message_id, message)
        elif due_ms < chunk.next_ms:
            chunk.next_ms = due_ms
            self._list(chunk)

    def _start_chunk(self, first_id: i64) -> None:
        full, self._last = self._last, _Chunk(first_id)
        self._chunks += 1
        full.is_open = False
        if full.trigger_id == NO_ID:
            self._list(full)

    def _list(self, chunk: _Chunk) -> None:
        """Have it read before its next message is due, or forget it if it has none."""
        if chunk.next_ms < chunk.listed_ms:
            chunk.listed_ms = chunk.next_ms
            self._serial += 1
            heappush(self._unread, (chunk.next_ms, chunk.first_id, self._serial, chunk))
            if len(self._unread) > 2 * self._chunks + 64:
                self._drop_outdated()
        elif chunk.next_ms == _NEVER and not chunk.is_open:
            self._chunks -= 1

    def _drop_outdated(self) -> None:
        self._unread = sorted([entry for entry in self._unread if entry[0] == entry[3].listed_ms])

    def _read(self, chunk: _Chunk, wall_ms: i64) -> None:
        messages = self._messages
        waiting: list[tuple[int, int, Message]] = []
        later_ms: i64 = _NEVER
        # A chunk that still grows may be read many times, and must not take a share each time.
        horizon_ms = wall_ms + (READ_AHEAD_MS if chunk.is_open else HOLD_AHEAD_MS)
        message_id = messages.find(chunk.first_id)
        while message_id != NO_ID and message_id < chunk.end_id:
            message = None if message_id in self._taken else messages.get(message_id)
            if message is not None:
                self._budget -= message.weight
                if message.expires_at_ms <= horizon_ms:
                    waiting.append((message.expires_at_ms, message_id, message))
                else:
                    later_ms = min(later_ms, message.expires_at_ms)
            message_id = messages.find(message_id + 1)
        waiting.sort()
        # Every chunk gets its share, and the first few also get what the others do not use yet.
        room: i64 = max(HELD_BYTES // self._chunks, (HELD_BYTES - self.held_bytes) // 16, 1)
        chunk.trigger_id = NO_ID
        for due_ms, waiting_id, held in waiting:
            if room <= 0:
                later_ms = due_ms
                break
            self._hold(chunk, waiting_id, held)
            chunk.trigger_id = waiting_id
            room -= held.weight
        chunk.next_ms, chunk.listed_ms = later_ms, _NEVER
        if chunk.trigger_id == NO_ID:
            self._list(chunk)

    def _hold(self, chunk: _Chunk, message_id: i64, message: Message) -> None:
        heappush(self._held, (message.expires_at_ms, message_id, message, chunk))
        self._taken.add(message_id)
        self.held_bytes += message.weight
