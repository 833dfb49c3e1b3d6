"""Ends the process when a clean stop is waiting for a disk that does not answer."""

import os
import threading
from typing import Final

from warrenmq.server.disk.files import Files

# Far longer than a working disk takes over an fsync, and shorter than service managers wait.
PATIENCE_SECONDS: Final = 10.0
# For a disk that was already known to be hung.
LAST_CHANCE_SECONDS: Final = 1.0
_LOOK_EVERY_SECONDS: Final = 0.25


def limit_stop(files: Files, stopped: threading.Event, is_hung: bool) -> None:
    """Watch from a thread, since the loop itself waits for the last writes.

    Nothing gentler would do: a thread inside fsync cannot be stopped, and must not be left to write
    behind the next start's back. It is as safe as a crash.
    """

    def watch() -> None:
        patience = LAST_CHANCE_SECONDS if is_hung else PATIENCE_SECONDS
        while not stopped.wait(_LOOK_EVERY_SECONDS):
            if not files.answers_within(patience) and not stopped.is_set():
                os.write(2, b"Error: the disk does not answer, so the node cannot stop cleanly\n")
                os._exit(1)
            patience = PATIENCE_SECONDS

    threading.Thread(target=watch, name="stop limit", daemon=True).start()
