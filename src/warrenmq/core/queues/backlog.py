"""A queue's ready messages, in the order in which they go out."""

from heapq import heapify, heappop, heappush
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.id_set import IdSet
from warrenmq.core.log.messages.index import ANY_PRIORITY, NO_ID
from warrenmq.core.log.queue_log import QueueLog

# More withdrawn ids than this at the top of a heap are dropped faster by building it anew.
_WITHDRAWN_POPS_MAX: Final = 4_096


@final
class PriorityLane:
    """The ready messages of one priority: those put back, then those from `cursor` on."""

    def __init__(self, lowest: i64, highest: i64) -> None:
        self.lowest = lowest
        self.highest = highest
        self.cursor: i64 = 1
        # A heap. Below its top it may still have ids that were withdrawn.
        self.returned: list[int] = []
        # Any id up to this one may have been delivered to a node that is gone.
        self.doubtful_id: i64 = 0
        # For `DeliveryWindow`: the committed mark, and where the next one is written.
        self.mark_id: i64 = 0
        self.renew_id: i64 = 0
        self.window: i64 = 0
        self.extended_ms: i64 = 0
        self.has_waited = False


@final
class _HiddenRun:
    """Messages that wait for the same commit. A linked list costs less than a deque of tuples."""

    def __init__(self, last_id: i64, count: i64, body_bytes: i64) -> None:
        self.last_id = last_id
        self.count = count
        self.body_bytes = body_bytes
        self.next: _HiddenRun | None = None


@final
class Backlog:
    """The log as a queue: a message is hidden until it is committed, then ready until taken.

    What a leader inherits is ready from the start, so it must not deliver before its first commit.
    """

    def __init__(self, log: QueueLog, max_priority: int, has_two_priorities: bool) -> None:
        self._log = log
        self._messages = log.messages
        self.lanes = [PriorityLane(max_priority, ANY_PRIORITY)]
        if has_two_priorities:
            self.lanes.append(PriorityLane(0, max_priority - 1))
        else:
            self.lanes += [PriorityLane(each, each) for each in range(max_priority - 1, -1, -1)]
        self._max_priority: i64 = max_priority
        self.visible_id: i64 = log.last_id
        self.taken: i64 = 0
        self.taken_bytes: i64 = 0
        self.hidden: i64 = 0
        self.hidden_bytes: i64 = 0
        self._first_hidden: _HiddenRun | None = None
        self._last_hidden: _HiddenRun | None = None
        # The ids in the lanes' heaps that are ready.
        self._returned = IdSet()
        # Inherited or withdrawn ids that were taken ahead of the cursors, and the last of them.
        self._taken_out = IdSet()
        self._last_taken_out: i64 = 0

    def ready(self) -> i64:
        return self._messages.count - self.taken - self.hidden

    def ready_bytes(self) -> i64:
        return max(0, self._log.body_bytes - self.taken_bytes - self.hidden_bytes)

    def hide(self, count: i64, body_bytes: i64) -> None:
        """Account for the messages just added to the log."""
        self.hidden += count
        self.hidden_bytes += body_bytes
        run = _HiddenRun(self._log.last_id, count, body_bytes)
        if self._last_hidden is None:
            self._first_hidden = run
        else:
            self._last_hidden.next = run
        self._last_hidden = run

    def reveal_committed(self) -> None:
        if self._log.committed_id > self.visible_id:
            self.visible_id = self._log.committed_id
        while (run := self._first_hidden) is not None and run.last_id <= self.visible_id:
            self.hidden -= run.count
            self.hidden_bytes -= run.body_bytes
            self._first_hidden = run.next
        if self._first_hidden is None:
            self._last_hidden = None

    def head(self, lane: PriorityLane) -> i64:
        """The lane's next id, or NO_ID."""
        if lane.returned:
            return lane.returned[0]
        if lane.cursor > self.visible_id:
            return NO_ID
        found = self._messages.find(lane.cursor, lane.lowest, lane.highest)
        while NO_ID < found <= self._last_taken_out and self._taken_out.has(found):
            found = self._messages.find(self._taken_out.end_of(found), lane.lowest, lane.highest)
        if found == NO_ID:
            lane.cursor = self._log.last_id + 1
            return NO_ID
        lane.cursor = found
        if found > self.visible_id:
            return NO_ID
        return found

    def next_id(self) -> i64:
        """The id that would go out next, or NO_ID. Unlike `head`, this moves no cursor."""
        if self.ready() > 0:
            for lane in self.lanes:
                if lane.returned:
                    return lane.returned[0]
                found = self._messages.find(lane.cursor, lane.lowest, lane.highest)
                if NO_ID < found <= self.visible_id:
                    return found
        return NO_ID

    def skip(self, lane: PriorityLane) -> None:
        """Move past the id that `head` gave."""
        if lane.returned:
            message_id = heappop(lane.returned)
            self._returned.discard(message_id, message_id + 1)
            self._drop_withdrawn(lane)
        else:
            lane.cursor += 1

    def take(self, lane: PriorityLane, body_bytes: i64) -> None:
        self.skip(lane)
        self.taken += 1
        self.taken_bytes += body_bytes

    def take_out(self, message_id: i64, body_bytes: i64) -> bool:
        """Take an inherited message, before any `take`. False if it has been taken out already."""
        if self._taken_out.has(message_id):
            return False
        self._taken_out.add(message_id, message_id + 1)
        self._last_taken_out = max(self._last_taken_out, message_id)
        self.taken += 1
        self.taken_bytes += body_bytes
        return True

    def is_ready(self, message_id: i64) -> bool:
        """For a visible message that the log has."""
        if message_id < self.lane_of(self._messages.priority(message_id)).cursor:
            return self._returned.has(message_id)
        return not self._taken_out.has(message_id)

    def withdraw(self, message_id: i64, body_bytes: i64) -> None:
        """Take a ready message, wherever it stands."""
        lane = self.lane_of(self._messages.priority(message_id))
        if message_id >= lane.cursor:
            self.take_out(message_id, body_bytes)
            return
        self._returned.discard(message_id, message_id + 1)
        self._drop_withdrawn(lane)
        self.taken += 1
        self.taken_bytes += body_bytes

    def forget(self, message_id: i64) -> None:
        """A withdrawn message has left the log."""
        self._taken_out.discard(message_id, message_id + 1)

    def let_go(self, body_bytes: i64) -> None:
        """A taken message is leaving the log."""
        self.taken -= 1
        self.taken_bytes -= body_bytes

    def put_back(self, message_id: i64, body_bytes: i64) -> None:
        self.let_go(body_bytes)
        lane = self.lane_of(self._messages.priority(message_id))
        if message_id < lane.cursor:
            heappush(lane.returned, message_id)
            self._returned.add(message_id, message_id + 1)
        else:
            self._taken_out.discard(message_id, message_id + 1)

    def lane_of(self, priority: i64) -> PriorityLane:
        return self.lanes[max(0, min(self._max_priority - priority, len(self.lanes) - 1))]

    def _drop_withdrawn(self, lane: PriorityLane) -> None:
        pops: i64 = 0
        while lane.returned and not self._returned.has(lane.returned[0]):
            heappop(lane.returned)
            pops += 1
            if pops == _WITHDRAWN_POPS_MAX:
                lane.returned = [each for each in lane.returned if self._returned.has(each)]
                heapify(lane.returned)
