"""The `log` keys of rabbitmq.conf."""

import logging
from pathlib import Path
from typing import Final

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.logs import LogTarget

LEVELS: Final = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "notice": logging.INFO,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "critical": logging.CRITICAL,
    "none": logging.CRITICAL + 1,
}


def log_targets(file: ConfigFile, node_name: str, default_folder: Path) -> tuple[LogTarget, ...]:
    """The console, and a file if one is named. With no file, the console cannot be turned off."""
    read_level = values.one_of(*LEVELS)
    default_level = file.take("log.default.level", read_level, "info")

    def target(prefix: str, path: Path | None) -> LogTarget:
        level = file.take(f"{prefix}.level", read_level, default_level)
        form = file.take(f"{prefix}.formatter", values.one_of("plaintext", "json"), "plaintext")
        return LogTarget(path, LEVELS[level], form == "json")

    console = target("log.console", None)
    wants_console = file.take("log.console", values.boolean, True)
    path = _log_file(file, node_name, default_folder)
    if path is None:
        file.dismiss("log.file", "there is no log file; set log.dir or log.file")
        return (console,)
    return (console, target("log.file", path)) if wants_console else (target("log.file", path),)


def _log_file(file: ConfigFile, node_name: str, default_folder: Path) -> Path | None:
    in_file = file.take("log.dir", values.text, None)
    folder = file.variable("RABBITMQ_LOG_BASE", values.text) or in_file
    name = file.take("log.file", values.text, f"{node_name}.log" if folder else "false")
    name = file.variable("RABBITMQ_LOGS", values.text) or name
    return None if name.lower() in ("false", "-") else Path(folder or default_folder, name)
