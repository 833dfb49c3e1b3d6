"""A background thread for blocking disk work."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

_Action = Callable[[], object]


class Worker:
    """A thread that runs jobs in order. An executor's futures would add to every confirm's wait."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[_Action | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: _Action) -> None:
        self._jobs.put(job)

    def wait(self) -> None:
        if self._thread.is_alive():
            idle = threading.Event()
            self._jobs.put(idle.set)
            idle.wait()

    def stop(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _run(self) -> None:
        while (job := self._jobs.get()) is not None:
            job()
            # The job holds the data that it wrote.
            del job
