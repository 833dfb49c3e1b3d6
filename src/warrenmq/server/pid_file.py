"""The file that RABBITMQ_PID_FILE names, for `warrenctl wait` and `stop`."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger(__name__)


@contextmanager
def pid_file(path: Path | None, keep: bool) -> Iterator[None]:
    """As in RabbitMQ, a node runs on without the file if it cannot write it."""
    if path is not None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(os.getpid()))
        except OSError as error:
            log.warning("cannot write the pid file %s: %s", path, error.strerror)
            path = None
    try:
        yield
    finally:
        if path is not None and not keep and path.is_file():
            with suppress(OSError):
                path.unlink()
