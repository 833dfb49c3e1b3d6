"""A log's messages in the order of their times, with nothing in memory for most of them.

It is a merge sort from disk. The log is cut into stretches, of which only the earliest time is
remembered. When that time is near, the stretch is read, and its next few messages are held.
"""

from heapq import heappop, heappush
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.messages.index import NO_ID, MessageIndex
from warrenmq.core.message.message import Message

STRETCH_BYTES: Final = 1024 * 1024
# What is held stays within a few times this. Less means that each stretch is read more often.
HELD_BYTES: Final = 16 * 1024 * 1024
# A stretch is read this long before its time, and nothing is held that is further off than that.
READ_AHEAD_MS: Final = 1_000
HOLD_AHEAD_MS: Final = 60_000
# The most that one turn reads or sends, so that the node stays responsive.
BYTES_PER_TURN: Final = 4 * 1024 * 1024

_NEVER: Final = 1 << 60


@final
class _Stretch:
    """The ids from `first_id` up to `end_id`."""

    def __init__(self, first_id: i64) -> None:
        self.first_id = first_id
        self.end_id = first_id
        self.weight: i64 = 0
        # Only its last message can have a huge body, as that fills a stretch.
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
    """A message's time is its `expires_at_ms`. Equal times keep the log's order."""

    def __init__(self, messages: MessageIndex) -> None:
        self._messages = messages
        self._last = _Stretch(1)
        self._stretches: i64 = 1
        self._committed_id: i64 = 0
        self._budget: i64 = 0
        # Heaps by time, then id; a serial number keeps stretches from being compared.
        self._held: list[tuple[int, int, Message, _Stretch]] = []
        self._unread: list[tuple[int, int, int, _Stretch]] = []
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
            listed_ms, _, _, stretch = self._unread[0]
            if listed_ms != stretch.listed_ms:
                heappop(self._unread)
            elif stretch.last_id in self._taken or self._is_readable(stretch.last_id):
                heappop(self._unread)
                self._read(stretch, wall_ms)
        return None

    def due_id(self) -> i64:
        return self._held[0][1]

    def pop(self) -> None:
        _, message_id, message, stretch = heappop(self._held)
        self.held_bytes -= message.weight
        self._budget -= message.weight
        if message_id == stretch.trigger_id:
            stretch.trigger_id = NO_ID
            self._list(stretch)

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
            if self._last.weight >= STRETCH_BYTES:
                self._start_stretch(message_id)
            stretch = self._last
            stretch.last_id = message_id
            stretch.end_id = message_id + 1
            # Without its message the log is damaged, and the next leader has it again.
            if message is not None:
                self._note(stretch, message_id, message, wall_ms)

    def _note(self, stretch: _Stretch, message_id: i64, message: Message, wall_ms: i64) -> None:
        stretch.weight += message.weight
        self._budget -= message.weight
        due_ms = message.expires_at_ms
        if due_ms <= wall_ms + READ_AHEAD_MS and self.held_bytes < HELD_BYTES:
            self._hold(stretch, message_id, message)
        elif due_ms < stretch.next_ms:
            stretch.next_ms = due_ms
            self._list(stretch)

    def _start_stretch(self, first_id: i64) -> None:
        full, self._last = self._last, _Stretch(first_id)
        self._stretches += 1
        full.is_open = False
        if full.trigger_id == NO_ID:
            self._list(full)

    def _list(self, stretch: _Stretch) -> None:
        """Have it read before its next message is due, or forget it if it has none."""
        if stretch.next_ms < stretch.listed_ms:
            stretch.listed_ms = stretch.next_ms
            self._serial += 1
            heappush(self._unread, (stretch.next_ms, stretch.first_id, self._serial, stretch))
            if len(self._unread) > 2 * self._stretches + 64:
                self._drop_outdated()
        elif stretch.next_ms == _NEVER and not stretch.is_open:
            self._stretches -= 1

    def _drop_outdated(self) -> None:
        self._unread = sorted([entry for entry in self._unread if entry[0] == entry[3].listed_ms])

    def _read(self, stretch: _Stretch, wall_ms: i64) -> None:
        messages = self._messages
        waiting: list[tuple[int, int, Message]] = []
        later_ms: i64 = _NEVER
        # A stretch that still grows may be read many times, and must not take a share each time.
        horizon_ms = wall_ms + (READ_AHEAD_MS if stretch.is_open else HOLD_AHEAD_MS)
        message_id = messages.find(stretch.first_id)
        while message_id != NO_ID and message_id < stretch.end_id:
            message = None if message_id in self._taken else messages.get(message_id)
            if message is not None:
                self._budget -= message.weight
                if message.expires_at_ms <= horizon_ms:
                    waiting.append((message.expires_at_ms, message_id, message))
                else:
                    later_ms = min(later_ms, message.expires_at_ms)
            message_id = messages.find(message_id + 1)
        waiting.sort()
        # Every stretch gets its share, and the first few also get what the others do not use yet.
        room: i64 = max(HELD_BYTES // self._stretches, (HELD_BYTES - self.held_bytes) // 16, 1)
        stretch.trigger_id = NO_ID
        for due_ms, waiting_id, held in waiting:
            if room <= 0:
                later_ms = due_ms
                break
            self._hold(stretch, waiting_id, held)
            stretch.trigger_id = waiting_id
            room -= held.weight
        stretch.next_ms, stretch.listed_ms = later_ms, _NEVER
        if stretch.trigger_id == NO_ID:
            self._list(stretch)

    def _hold(self, stretch: _Stretch, message_id: i64, message: Message) -> None:
        heappush(self._held, (message.expires_at_ms, message_id, message, stretch))
        self._taken.add(message_id)
        self.held_bytes += message.weight
