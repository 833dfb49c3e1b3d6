"""One replica's delivery state: its marks, and the redelivered and dead-lettered ids."""

from typing import Final, final

from warrenmq.core.log.deliveries.records import DeliveryChanges, DeliveryMarks
from warrenmq.core.log.id_set import IdSet
from warrenmq.core.log.ranges import count_in, ids_in

_NO_MARKS: Final = DeliveryMarks()


@final
class DeliveryState:
    def __init__(self) -> None:
        self.marks = _NO_MARKS
        self.redelivered = IdSet()
        self.dead: dict[str, IdSet] = {}
        self.headers: dict[int, bytes] = {}
        self.headers_bytes = 0
        # It was read from disk, where only the arrival of a recipient is sure to have been synced.
        self.is_recovered = False
        # The replica was in sync at the declaration, so while it has no batch, none is committed.
        self.is_original = False

    def apply(self, changes: DeliveryChanges | None, settled: list[int]) -> None:
        if changes is not None:
            if changes.marks is not None:
                self.marks = changes.marks
            self.redelivered.add_all(changes.redelivered)
            for reason, ids in changes.dead.items():
                self.dead_of(reason).add_all(ids)
            if changes.headers is not None:
                for message_id, headers in changes.headers.items():
                    self.set_headers(message_id, headers)
        self.redelivered.discard_all(settled)
        if self.headers:
            self._forget_headers(settled)
        if self.dead:
            for dead in self.dead.values():
                dead.discard_all(settled)

    def set_headers(self, message_id: int, headers: bytes) -> None:
        self.headers_bytes += len(headers) - len(self.headers.get(message_id, b""))
        self.headers[message_id] = headers

    def dead_of(self, reason: str) -> IdSet:
        dead = self.dead.get(reason)
        if dead is None:
            dead = self.dead[reason] = IdSet()
        return dead

    def whole(self) -> DeliveryChanges:
        """The changes that lead to this state from a cleared one."""
        dead = {reason: ids.ranges() for reason, ids in self.dead.items()}
        headers = dict(self.headers) or None
        return DeliveryChanges(self.marks, self.redelivered.ranges(), dead, True, headers)

    def clear(self) -> None:
        self.marks = _NO_MARKS
        self.redelivered = IdSet()
        self.dead = {}
        self.headers = {}
        self.headers_bytes = 0
        self.is_recovered = self.is_original = False

    def _forget_headers(self, settled: list[int]) -> None:
        if count_in(settled) < len(self.headers):
            gone = ids_in(settled)
        else:
            ids = IdSet()
            ids.add_all(settled)
            gone = [message_id for message_id in self.headers if ids.has(message_id)]
        for message_id in gone:
            self.headers_bytes -= len(self.headers.pop(message_id, b""))
