"""What a connection sends, gathered so that its socket is written once per turn.

AMQP 0-9-1 has an outbox of its own, which also cuts bodies into frames as they leave.
"""

from collections import deque
from collections.abc import Callable
from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64

from warrenmq.core.broker.budget import PATIENCE_MS, Budget, BudgetRequest
from warrenmq.core.broker.output import (
    PART_OVERHEAD_BYTES,
    READER_AFTER_BYTES,
    OutputHolder,
    UnsentBudgets,
)
from warrenmq.core.broker.sockets import Socket
from warrenmq.core.broker.throttle import UNREAD, Throttle
from warrenmq.core.runtime import Deferred, Runtime, ignore

# A batch is written early at this size, so that a slow reader is noticed in the middle of it.
_WRITE_AT_BYTES: Final = 256 * 1024
# The socket keeps the write that it stalls on, so a longer batch goes in pieces.
_WRITE_MAX_BYTES: Final = 1024 * 1024
# The same once the node's budget is half used.
_SCARCE_WRITE_BYTES: Final = 16 * 1024
# The most that one connection writes of its backlog in a turn.
_WRITE_PER_TURN_BYTES: Final = 2 * 1024 * 1024
# Longer data is not copied into the batch.
_COPIED_MAX_BYTES: Final = 16 * 1024
# Answers that may pile up for a client that is behind, before its requests are left unread.
_UNREAD_MAX_BYTES: Final = 32 * 1024 * 1024
_SCARCE_UNREAD_MAX_BYTES: Final = 16 * 1024
# The backlog of what may be dropped: this much while the budget has room, and the second while
# it is mostly unused, so that such clients never use it up.
_SURE_SLACK_BYTES: Final = 16 * 1024
_SLACK_BYTES: Final = 8 * 1024 * 1024


@final
class ClientOutput(OutputHolder):
    """One connection's output. What its socket has not taken counts against the node's budgets."""

    def __init__(
        self,
        runtime: Runtime,
        budgets: UnsentBudgets,
        socket: Socket,
        throttle: Throttle,
        kernel_bytes: Callable[[], int],
        on_ready: Callable[[], None],
        drop: Callable[[str], None],
    ) -> None:
        """`on_ready` is called when deliveries may go on, after `has_room` has said no."""
        super().__init__(budgets, kernel_bytes)
        self._runtime = runtime
        self._socket = socket
        self._throttle = throttle
        self._on_ready = on_ready
        self._drop = drop
        # For encoders to write to, before they call `written`. Each flush replaces it.
        self.out = BytesWriter()
        # What comes before `out` in the batch.
        self._parts: list[bytes] = []
        self._parts_bytes: i64 = 0
        self._whole: i64 = 0
        self._turn_end = Deferred(runtime, self._end_turn)
        # Made when first needed, as most connections never fall behind.
        self._backlog: deque[tuple[bytes, Budget]] | None = None
        self._backlog_bytes: i64 = 0
        # How much of its first part has been written.
        self._backlog_at: i64 = 0
        self._last_write: i64 = 0
        self._unread_answers: i64 = 0
        self._room: BudgetRequest | None = None
        self._is_awaited = False
        self._is_closing = False
        self.is_open = True
        # Whether the socket has yet to take all that was written to it.
        self.stalled = False
        self.bytes_sent: i64 = 0

    def write(self, data: bytes) -> None:
        """For deliveries, which ask `has_room` first."""
        self.add(data)
        self.written()

    def answer(self, data: bytes) -> None:
        """For what nothing holds back but our not reading the client's requests."""
        self.count_answer(len(data))
        self.write(data)

    def add(self, data: bytes) -> None:
        """A piece of a frame, such as a body, which is not copied if it is long."""
        if len(data) <= _COPIED_MAX_BYTES:
            self.out.write(data)
        else:
            self._seal()
            self._parts.append(data)
            self._parts_bytes += len(data)

    def written(self) -> None:
        """After each whole frame."""
        self._whole = len(self.out)
        self._turn_end.request_write()
        if self._parts_bytes + self._whole >= _WRITE_AT_BYTES:
            self.flush()

    def count_answer(self, size: i64) -> None:
        if self.is_behind():
            self._unread_answers += size
            unread = self._unread_answers
            if unread > _UNREAD_MAX_BYTES or (
                unread > _SCARCE_UNREAD_MAX_BYTES and not self.budget_for(0).has_room(0)
            ):
                self._throttle.hold(UNREAD)

    def is_behind(self) -> bool:
        return self.stalled or self._backlog_bytes != 0

    def has_room(self, size: i64) -> bool:
        """Whether a delivery of that size may be written now. If not, `on_ready` follows."""
        if not self.is_open:
            return False
        if self.is_behind():
            self._is_awaited = True
            return False
        if self._room is not None:
            return self._room.is_granted
        budget = self.budget_for(size)
        if budget.has_room(size):
            return True
        self._room = budget.request(self, size, lambda: self._runtime.run(self._granted))
        return False

    def has_slack(self) -> bool:
        """Whether to keep a delivery that cannot wait anywhere else, and may be dropped."""
        if not self.is_behind():
            return self.is_open
        budget = self.budget_for(0)
        if self._backlog_bytes < _SURE_SLACK_BYTES:
            return self.is_open and budget.has_room(0)
        return (
            self.is_open and self._backlog_bytes < _SLACK_BYTES and 4 * budget.used < budget.limit
        )

    def set_stalled(self, stalled: bool) -> None:
        if stalled != self.stalled and (self.is_open or self._is_closing):
            self.stalled = stalled
            self.set_stalled_on(self._last_write if stalled else 0)
            if not stalled:
                self._turn_end.request_write()

    def flush(self) -> None:
        self._seal()
        parts, size = self._parts, self._parts_bytes
        if size == 0:
            return
        self._parts, self._parts_bytes = [], 0
        if not self.is_open:
            return
        if self.is_behind() or size > self._write_max():
            for part in parts:
                self._keep(part)
            self._turn_end.request_write()
        else:
            self._send(parts, size)

    def drop_unfinished(self) -> None:
        """After a fault, so that the client can still read why it is closed."""
        self.out.truncate(self._whole)

    def close(self) -> None:
        """Close the socket once it has taken what there is. The caller limits that wait."""
        if self.is_open:
            self.flush()
            self.is_open = False
            self._is_closing = True
            self._give_up_room()
            self._write_backlog()

    def discard(self) -> None:
        """The socket is gone."""
        self.is_open = self._is_closing = self.stalled = False
        self.set_stalled_on(0)
        self._give_up_room()
        while self._backlog:
            self._release_first()
        self._backlog_bytes = 0

    def disown(self) -> None:
        """After `discard`, once its connection is over."""
        self._turn_end.action = ignore
        self._on_ready = ignore
        self._drop = ignore

    def evict(self) -> None:
        reason = f"it read nothing for {PATIENCE_MS // 1000} s, while others needed its memory"
        self._runtime.run(lambda: self._drop(reason))

    def _write_max(self) -> i64:
        budget = self.budget_for(0)
        return _SCARCE_WRITE_BYTES if 2 * budget.used > budget.limit else _WRITE_MAX_BYTES

    def _seal(self) -> None:
        if len(self.out) != 0:
            self._parts_bytes += len(self.out)
            self._parts.append(self.out.getvalue())
            # A new one, or an idle connection would keep the memory of its largest batch.
            self.out = BytesWriter()
            self._whole = 0

    def _send(self, parts: list[bytes], size: i64) -> None:
        self._last_write = size
        self.bytes_sent += size
        if self.bytes_sent > READER_AFTER_BYTES:
            self.is_reader = True
        if len(parts) == 1:
            self._socket.write(parts[0])
        else:
            self._socket.writelines(parts)

    def _keep(self, part: bytes) -> None:
        if self._backlog is None:
            self._backlog = deque()
        budget = self.budget_for(len(part))
        # A body that many connections wait to send counts once.
        budget.hold_body(self, part)
        budget.hold(self, PART_OVERHEAD_BYTES)
        self._backlog.append((part, budget))
        self._backlog_bytes += len(part)

    def _release_first(self) -> None:
        assert self._backlog is not None
        part, budget = self._backlog.popleft()
        budget.release_body(self, part)
        budget.release(self, PART_OVERHEAD_BYTES)
        self._backlog_at = 0

    def _write_backlog(self) -> None:
        until = self.bytes_sent + _WRITE_PER_TURN_BYTES
        while self._backlog_bytes != 0 and not self.stalled:
            if self.bytes_sent >= until:
                self._turn_end.request_write()
                return
            self._write_piece(min(self._backlog_bytes, self._write_max()))
        if self._is_closing and self._backlog_bytes == 0:
            self._is_closing = False
            self._socket.close()

    def _write_piece(self, size: i64) -> None:
        assert self._backlog is not None
        pieces: list[bytes] = []
        wanted = size
        while wanted != 0:
            part = self._backlog[0][0]
            pieces.append(part[self._backlog_at : self._backlog_at + wanted])
            self._backlog_at += len(pieces[-1])
            wanted -= len(pieces[-1])
            if self._backlog_at == len(part):
                self._release_first()
        self._backlog_bytes -= size
        self._budgets.note_progress(self)
        self._send(pieces, size)

    def _end_turn(self) -> None:
        self.flush()
        self._write_backlog()
        if self._room is not None and self._room.is_granted:
            self._give_up_room()
        if self.is_open and not self.is_behind():
            if self._unread_answers != 0:
                self._unread_answers = 0
                self._throttle.release(UNREAD)
            if self._is_awaited:
                self._is_awaited = False
                self._on_ready()

    def _granted(self) -> None:
        """The room is kept until the next turn ends, so that what it was asked for can use it."""
        self._on_ready()
        self._turn_end.request_write()

    def _give_up_room(self) -> None:
        room, self._room = self._room, None
        if room is not None:
            room.withdraw()
