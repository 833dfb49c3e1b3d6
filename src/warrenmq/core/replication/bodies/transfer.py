"""The two ends of one topic of one link, over which each large body passes once."""

from collections import deque
from typing import Final, final

from warrenmq.core.log.bodies.registry import Body, BodyRegistry, buffer_for
from warrenmq.core.replication.bodies.records import Got, Lend, Note, Piece, Recall

# From this size on, the receiver is first asked whether it has the body from elsewhere.
ASK_FROM_BYTES: Final = 1024 * 1024
# Other queues' items wait behind a window of one body's pieces, and not behind all of it.
PIECE_BYTES: Final = 256 * 1024
WINDOW_BYTES: Final = 2 * 1024 * 1024
# What both ends keep of the bodies that no waiting item needs, in case another refers to one.
LENT_BYTES_MAX: Final = 4 * 1024 * 1024


@final
class Loan:
    def __init__(self, number: int, body: Body) -> None:
        self.number = number
        self.body = body
        self.has_arrived = False
        self.sent_bytes = 0
        # The items that refer to it and are not sent yet.
        self.waiting = 0
        self.is_recent = True


@final
class Lender:
    def __init__(self, bodies: BodyRegistry) -> None:
        self._bodies = bodies
        self._by_body: dict[Body, Loan] = {}
        self._by_number: dict[int, Loan] = {}
        self._oldest_first: deque[Loan] = deque()
        self._last_number = 0
        self._lent_bytes = 0
        # To be sent before any further item.
        self.notes: list[Note] = []

    def has_loans(self) -> bool:
        return bool(self._oldest_first)

    def lend(self, data: bytes) -> Loan:
        """For one more waiting item."""
        body = self._bodies.use(data)
        loan = self._by_body.get(body)
        if loan is None:
            self._last_number += 1
            loan = self._by_body[body] = Loan(self._last_number, body)
            self._by_number[loan.number] = loan
            self._oldest_first.append(loan)
            self._lent_bytes += body.size
            loan.has_arrived = body.size < ASK_FROM_BYTES
            key = self._bodies.key_of(body)
            self.notes.append(Lend(loan.number, key, body.size, data if loan.has_arrived else None))
        else:
            self._bodies.release(body)
        loan.waiting += 1
        loan.is_recent = True
        return loan

    def got(self, note: Got) -> bool:
        """Returns whether a body has arrived with this."""
        loan = self._by_number.get(note.loan)
        if loan is None or loan.has_arrived:
            return False
        data = loan.body.data
        assert data is not None
        loan.has_arrived = note.size == len(data)
        loan.sent_bytes = max(loan.sent_bytes, note.size)
        while loan.sent_bytes < min(len(data), note.size + WINDOW_BYTES):
            start = loan.sent_bytes
            self.notes.append(Piece(loan.number, start, data[start : start + PIECE_BYTES]))
            loan.sent_bytes += PIECE_BYTES
        return loan.has_arrived

    def trim(self) -> None:
        for _ in range(len(self._oldest_first)):
            if self._lent_bytes <= LENT_BYTES_MAX:
                return
            self._recall_oldest_if(not self._oldest_first[0].waiting)

    def recall_idle(self) -> None:
        """Those that no item has referred to since the last call."""
        for _ in range(len(self._oldest_first)):
            loan = self._oldest_first[0]
            self._recall_oldest_if(not (loan.waiting or loan.is_recent))
            loan.is_recent = loan.waiting > 0

    def close(self) -> None:
        for loan in self._oldest_first:
            self._bodies.release(loan.body)

    def _recall_oldest_if(self, is_unneeded: bool) -> None:
        loan = self._oldest_first.popleft()
        if is_unneeded:
            del self._by_body[loan.body]
            del self._by_number[loan.number]
            self._lent_bytes -= loan.body.size
            self._bodies.release(loan.body)
            self.notes.append(Recall(loan.number))
        else:
            self._oldest_first.append(loan)


@final
class Borrower:
    def __init__(self, bodies: BodyRegistry) -> None:
        self._bodies = bodies
        self._by_number: dict[int, Body] = {}

    def take(self, note: Lend | Piece | Recall) -> Got | None:
        """Returns the answer, if the note has one."""
        if isinstance(note, Recall):
            self._bodies.release(self._by_number.pop(note.loan))
            return None
        if isinstance(note, Piece):
            body = self._by_number[note.loan]
            self._add_piece(body, note)
        else:
            body = self._by_number[note.loan] = self._bodies.use_key(note.key, note.size)
            if note.data is not None:
                self._bodies.fill(body, note.data)
                return None
        if body.data is not None:
            return Got(note.loan, body.size)
        return Got(note.loan, 0 if body.arriving is None else body.arriving.tell())

    def close(self) -> None:
        for body in self._by_number.values():
            self._bodies.release(body)

    def _add_piece(self, body: Body, piece: Piece) -> None:
        """Another link may have brought this piece, or the whole body, first."""
        if body.data is None:
            arriving = body.arriving = body.arriving or buffer_for(body)
            if piece.offset <= arriving.tell():
                arriving.write(piece.data[arriving.tell() - piece.offset :])
                if arriving.tell() == body.size:
                    self._bodies.fill(body, arriving.getvalue())
