"""The sending and receiving ends of body transfers, for one topic of one link."""

from collections import deque
from typing import Final, final

from warrenmq.core.log.bodies.registry import Body, BodyRegistry, buffer_for
from warrenmq.core.replication.bodies.records import (
    BodyAck,
    BodyOffer,
    BodyPiece,
    BodyRelease,
    Note,
)

# From this size on, the receiver is first asked whether it has the body from elsewhere.
ASK_FROM_BYTES: Final = 1024 * 1024
# Other queues' items wait behind a window of one body's pieces, and not behind all of it.
PIECE_BYTES: Final = 256 * 1024
WINDOW_BYTES: Final = 2 * 1024 * 1024
# What both ends keep of the bodies that no waiting item needs, in case another refers to one.
KEPT_BYTES_MAX: Final = 4 * 1024 * 1024


@final
class BodyTransfer:
    def __init__(self, number: int, body: Body) -> None:
        self.number = number
        self.body = body
        self.has_arrived = False
        self.sent_bytes = 0
        # The items that refer to it and are not sent yet.
        self.waiting = 0
        self.is_recent = True


@final
class BodySender:
    def __init__(self, bodies: BodyRegistry) -> None:
        self._bodies = bodies
        self._by_body: dict[Body, BodyTransfer] = {}
        self._by_number: dict[int, BodyTransfer] = {}
        self._oldest_first: deque[BodyTransfer] = deque()
        self._last_number = 0
        self._kept_bytes = 0
        # To be sent before any further item.
        self.notes: list[Note] = []

    def has_transfers(self) -> bool:
        return bool(self._oldest_first)

    def offer(self, data: bytes) -> BodyTransfer:
        """Start a transfer, or count one more waiting item on the one under way."""
        body = self._bodies.use(data)
        transfer = self._by_body.get(body)
        if transfer is None:
            self._last_number += 1
            transfer = self._by_body[body] = BodyTransfer(self._last_number, body)
            self._by_number[transfer.number] = transfer
            self._oldest_first.append(transfer)
            self._kept_bytes += body.size
            transfer.has_arrived = body.size < ASK_FROM_BYTES
            key = self._bodies.key_of(body)
            self.notes.append(
                BodyOffer(transfer.number, key, body.size, data if transfer.has_arrived else None)
            )
        else:
            self._bodies.release(body)
        transfer.waiting += 1
        transfer.is_recent = True
        return transfer

    def acknowledged(self, note: BodyAck) -> bool:
        """Returns whether a body has arrived with this."""
        transfer = self._by_number.get(note.transfer)
        if transfer is None or transfer.has_arrived:
            return False
        data = transfer.body.data
        assert data is not None
        transfer.has_arrived = note.size == len(data)
        transfer.sent_bytes = max(transfer.sent_bytes, note.size)
        while transfer.sent_bytes < min(len(data), note.size + WINDOW_BYTES):
            start = transfer.sent_bytes
            self.notes.append(BodyPiece(transfer.number, start, data[start : start + PIECE_BYTES]))
            transfer.sent_bytes += PIECE_BYTES
        return transfer.has_arrived

    def trim(self) -> None:
        for _ in range(len(self._oldest_first)):
            if self._kept_bytes <= KEPT_BYTES_MAX:
                return
            self._release_oldest_if(not self._oldest_first[0].waiting)

    def release_idle(self) -> None:
        """End the transfers that no item has referred to since the last call."""
        for _ in range(len(self._oldest_first)):
            transfer = self._oldest_first[0]
            self._release_oldest_if(not (transfer.waiting or transfer.is_recent))
            transfer.is_recent = transfer.waiting > 0

    def close(self) -> None:
        for transfer in self._oldest_first:
            self._bodies.release(transfer.body)

    def _release_oldest_if(self, is_unneeded: bool) -> None:
        transfer = self._oldest_first.popleft()
        if is_unneeded:
            del self._by_body[transfer.body]
            del self._by_number[transfer.number]
            self._kept_bytes -= transfer.body.size
            self._bodies.release(transfer.body)
            self.notes.append(BodyRelease(transfer.number))
        else:
            self._oldest_first.append(transfer)


@final
class BodyReceiver:
    def __init__(self, bodies: BodyRegistry) -> None:
        self._bodies = bodies
        self._by_number: dict[int, Body] = {}

    def take(self, note: BodyOffer | BodyPiece | BodyRelease) -> BodyAck | None:
        """Returns the answer, if the note has one."""
        if isinstance(note, BodyRelease):
            self._bodies.release(self._by_number.pop(note.transfer))
            return None
        if isinstance(note, BodyPiece):
            body = self._by_number[note.transfer]
            self._add_piece(body, note)
        else:
            body = self._by_number[note.transfer] = self._bodies.use_key(note.key, note.size)
            if note.data is not None:
                self._bodies.fill(body, note.data)
                return None
        if body.data is not None:
            return BodyAck(note.transfer, body.size)
        return BodyAck(note.transfer, 0 if body.arriving is None else body.arriving.tell())

    def close(self) -> None:
        for body in self._by_number.values():
            self._bodies.release(body)

    def _add_piece(self, body: Body, piece: BodyPiece) -> None:
        """Another link may have brought this piece, or the whole body, first."""
        if body.data is None:
            arriving = body.arriving = body.arriving or buffer_for(body)
            if piece.offset <= arriving.tell():
                arriving.write(piece.data[arriving.tell() - piece.offset :])
                if arriving.tell() == body.size:
                    self._bodies.fill(body, arriving.getvalue())
