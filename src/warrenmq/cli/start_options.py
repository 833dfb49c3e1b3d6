"""The options of `warrenmq server` that are no settings."""

from pathlib import Path
from typing import NamedTuple


class StartOptions(NamedTuple):
    """The options that concern this start alone."""

    cookie_file: Path | None
    join: str | None
    ram: bool
    stop_at_eof: bool
