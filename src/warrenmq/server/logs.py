"""The log: one line per event, as text or JSON."""

import json
import logging
import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from warrenmq.server.errors import NodeError


class LogTarget(NamedTuple):
    # None is standard output.
    path: Path | None
    level: int
    as_json: bool


def printable(text: str) -> str:
    """Escape what would let a user's text forge a line, or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class TextFormatter(logging.Formatter):
    """Formats an event as one line of text. Only the traceback of a bug takes more."""

    def format(self, record: logging.LogRecord) -> str:
        core = f"<core {record.core}> " if hasattr(record, "core") else ""
        lines = [f"{_time_of(record)} [{record.levelname.lower()}] {core}{record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n".join(map(printable, lines))


class JsonFormatter(logging.Formatter):
    """Formats an event as JSON, with RabbitMQ's field names so that the same parsers read it."""

    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": _time_of(record),
            "level": record.levelname.lower(),
            "msg": record.getMessage(),
            "domain": record.name,
        }
        if hasattr(record, "core"):
            event["core"] = record.core
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        return json.dumps(event)


def start_logging(targets: Iterable[LogTarget]) -> None:
    handlers = [_handler_for(target) for target in targets]
    logging.basicConfig(handlers=handlers, level=logging.WARNING, force=True)
    logging.getLogger("warrenmq").setLevel(min(handler.level for handler in handlers))


def log_as_core(number: int) -> None:
    """A machine's cores share its log, so each line says whose it is."""

    def add_core(record: logging.LogRecord) -> bool:
        record.core = number
        return True

    for handler in logging.getLogger().handlers:
        handler.addFilter(add_core)


def set_level(level: int) -> None:
    """For every target, until the process ends."""
    for handler in logging.getLogger().handlers:
        handler.setLevel(level)
    logging.getLogger("warrenmq").setLevel(level)


def _handler_for(target: LogTarget) -> logging.Handler:
    handler = _file_handler(target.path) if target.path else logging.StreamHandler(sys.stdout)
    handler.setLevel(target.level)
    handler.setFormatter(JsonFormatter() if target.as_json else TextFormatter())
    return handler


def _file_handler(path: Path) -> logging.Handler:
    """Opens the file anew when logrotate has moved it."""
    from logging.handlers import WatchedFileHandler

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return WatchedFileHandler(path, encoding="utf-8")
    except OSError as error:
        raise NodeError(f"cannot write the log file {path}: {error.strerror}") from error


def _time_of(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created).astimezone().isoformat(" ", "milliseconds")
