"""One replica's delivery state: its marks, and the redelivered and dead-lettered ids."""

from typing import Final, final

from warrenmq.core.log.deliveries.records import DeliveryChanges, DeliveryMarks
from warrenmq.core.log.id_set import IdSet

_NO_MARKS: Final = DeliveryMarks()


@final
class DeliveryState:
    def __init__(self) -> None:
        self.marks = _NO_MARKS
        self.redelivered = IdSet()
        self.dead: dict[str, IdSet] = {}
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
        self.redelivered.discard_all(settled)
        if self.dead:
            for dead in self.dead.values():
                dead.discard_all(settled)

    def dead_of(self, reason: str) -> IdSet:
        dead = self.dead.get(reason)
        if dead is None:
            dead = self.dead[reason] = IdSet()
        return dead

    def whole(self) -> DeliveryChanges:
        """The changes that lead to this state from a cleared one."""
        dead = {reason: ids.ranges() for reason, ids in self.dead.items()}
        return DeliveryChanges(self.marks, self.redelivered.ranges(), dead)

    def clear(self) -> None:
        self.marks = _NO_MARKS
        self.redelivered = IdSet()
        self.dead = {}
        self.is_recovered = self.is_original = False
