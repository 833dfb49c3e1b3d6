"""Memory and disk space, for a core: its machine has one set of limits, and one total."""

from pathlib import Path

from warrenmq.server.cores.board import Board
from warrenmq.server.resources import Limits, Resources, process_memory


class MachineResources(Resources):
    """The other cores' memory is as they last measured it, which they do for each alarm check."""

    def __init__(self, folder: Path, limits: Limits, board: Board, number: int) -> None:
        super().__init__(folder, limits)
        self._board = board
        self._slots = list(board.slots)
        self._own_slot = self._slots[number]
        self._read_limits()

    def set_memory_limit(self, limit: float | int) -> None:
        super().set_memory_limit(limit)
        self._board.memory_limit = self.memory_limit

    def set_disk_limit(self, limit: float | int) -> None:
        super().set_disk_limit(limit)
        self._board.disk_free_limit = self.disk_free_limit

    def memory_used(self) -> int:
        self._own_slot.memory = process_memory()
        return sum(slot.memory for slot in self._slots)

    def shortages(self) -> tuple[str, ...]:
        self._own_slot.beats += 1
        self._read_limits()
        return super().shortages()

    def _read_limits(self) -> None:
        self.memory_limit = self._board.memory_limit
        self.disk_free_limit = self._board.disk_free_limit
