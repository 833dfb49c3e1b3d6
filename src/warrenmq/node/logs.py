"""The log: one line per event, on standard output."""

import logging
import sys


def printable(text: str) -> str:
    """Escape what would let a user's text forge a line, or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class OneLineFormatter(logging.Formatter):
    """Only the traceback of a bug takes more than one line."""

    default_msec_format = "%s.%03d"

    def format(self, record: logging.LogRecord) -> str:
        level = record.levelname.lower()
        lines = [f"{self.formatTime(record)} [{level}] {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n".join(map(printable, lines))


def log_to_stdout(level: int) -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(OneLineFormatter())
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("warrenmq").setLevel(level)
