"""Cuts a socket's bytes into frames. Publishes and credit are read where they lie."""

from collections.abc import Callable
from typing import Final, final

from librt.strings import read_u16_be, read_u32_be
from mypy_extensions import i64

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.intake import FREE_BYTES, Intake
from warrenmq.core.broker.throttle import BLOCKED, Throttle
from warrenmq.protocols.stream import codes
from warrenmq.protocols.stream.delivering import ChunkSubscriptions
from warrenmq.protocols.stream.publishing import StreamPublishers

# The size, the key and the version.
_HEADER_BYTES: Final = 8
# One connection's share of a turn, where a publish or a credit counts 1.
_WORK_PER_TURN: Final = 4096
_COMMAND_COST: Final = 32
# Consumers go on in an alarm, but each offset that they store takes disk.
OFFSETS_IN_ALARM_MAX: Final = 50_000


@final
class StreamFrames:
    def __init__(
        self,
        broker: Broker,
        throttle: Throttle,
        intake: Intake,
        on_command: Callable[[int, int, bytes], None],
    ) -> None:
        """`on_command` is given the key, the version and the content of every other frame."""
        self._broker = broker
        self._throttle = throttle
        self._intake = intake
        self._on_command = on_command
        self.frame_max: i64 = broker.settings.initial_frame_max
        # Both are set for as long as the connection is open.
        self.publishers: StreamPublishers | None = None
        self.subscriptions: ChunkSubscriptions | None = None
        self._is_stopped = False
        # What is unread: `_data` from `_at` on, and then `_later`.
        self._data = b""
        self._at: i64 = 0
        self._later: list[bytes] = []
        # How many more bytes the first unread frame needs.
        self._missing: i64 = 0
        # For a large frame that is arriving: its size, and what has been counted of it.
        self._reserved: i64 = 0
        self._arrived: i64 = 0

    def feed(self, data: bytes) -> None:
        if self._is_stopped:
            return
        if len(data) != 0:
            self._later.append(data)
            self._missing -= len(data)
            if self._reserved != 0:
                self._intake.add_to_body(len(data))
                self._arrived += len(data)
        if self._missing > 0 or self._throttle.halted:
            return
        if self._later:
            if self._at != len(self._data):
                self._later.insert(0, self._data[self._at :])
            self._data, self._at = b"".join(self._later), 0
            self._later = []
        self._release()
        try:
            self._read_frames(self._data)
        finally:
            if self.publishers is not None:
                self.publishers.flush()
        if self._missing > 0 or self._at == len(self._data):
            self._keep_partial_frame()

    def stop(self) -> None:
        """Nothing more is read."""
        self._is_stopped = True
        self._data, self._later = b"", []
        self._at = self._missing = 0
        self._release()

    def _read_frames(self, data: bytes) -> None:
        work: i64 = 0
        self._missing = 0
        while len(data) - self._at >= _HEADER_BYTES and not self._is_stopped:
            if work >= _WORK_PER_TURN:
                self._throttle.skip_turn()
            if self._throttle.halted:
                return
            at = self._at
            size = i64(read_u32_be(data, at))
            key = i64(read_u16_be(data, at + 4))
            version = i64(read_u16_be(data, at + 6))
            self._check_size(size)
            publishers, subscriptions = self.publishers, self.subscriptions
            if key == codes.PUBLISH and publishers is not None and self._broker.alarm is not None:
                self._throttle.hold(BLOCKED)
                return
            if key == codes.STORE_OFFSET and self._broker.offsets_in_alarm >= OFFSETS_IN_ALARM_MAX:
                self._throttle.hold(BLOCKED)
                return
            end = at + 4 + size
            if end > len(data):
                self._missing = end - len(data)
                return
            self._at = end
            at += _HEADER_BYTES
            work += 1
            if key == codes.PUBLISH and publishers is not None and 1 <= version <= 2:
                publishers.take(data, at, end, version == 2)
            elif key == codes.CREDIT and subscriptions is not None and version == 1:
                subscriptions.take_credit(data, at, end)
            else:
                work += _COMMAND_COST
                if publishers is not None:
                    publishers.flush()
                self._on_command(key, version, data[at:end])

    def _check_size(self, size: i64) -> None:
        if size > self.frame_max:
            text = f"a frame has {size} bytes, and may have {self.frame_max}"
            raise codes.BadFrameError(text, codes.FRAME_TOO_LARGE)
        if size < _HEADER_BYTES - 4:
            raise codes.BadFrameError("a frame has no room for its key and version")

    def _keep_partial_frame(self) -> None:
        self._data, self._at = self._data[self._at :], 0
        size = len(self._data) + self._missing
        if size > FREE_BYTES:
            self._reserved = size
            self._intake.begin_body(size)

    def _release(self) -> None:
        if self._reserved != 0:
            self._intake.end_body(self._reserved, self._arrived)
            self._reserved = self._arrived = 0
            self._intake.after_body(0)
