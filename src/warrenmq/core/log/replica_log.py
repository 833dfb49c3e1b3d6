"""What replication needs of a queue's log and of a stream's alike."""

from collections.abc import Callable


class ReplicaLog:
    def __init__(self, queue_id: int) -> None:
        self.queue_id = queue_id
        self.epoch = 0
        # Messages that this replica reported as held are missing, until a leader refills it.
        self.damaged = False
        self.on_damage: Callable[[], None] | None = None

    def note_original(self) -> None:
        """This copy has been there since the queue was declared."""

    def forget_deliveries(self) -> None:
        """Others may have delivered what this copy never heard of."""

    def needs_new_epoch(self) -> bool:
        return False
