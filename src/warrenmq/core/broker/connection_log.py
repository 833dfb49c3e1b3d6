"""What the log says about a connection: one line for each event, whatever the client sent."""

import logging
from typing import Final

from warrenmq.core.broker.sockets import Endpoints

logger: Final = logging.getLogger("warrenmq.connections")


def log_connection(level: int, endpoints: Endpoints, known: dict[str, str], event: str) -> None:
    """`known` says who the client is, such as its user. What is empty is left out."""
    if logger.isEnabledFor(level):
        details = ", ".join([f"{label} '{value}'" for label, value in known.items() if value])
        subject = endpoints.describe() + (f" ({details})" if details else "")
        logger.log(level, "connection %s", _printable(f"{subject} {event}"))


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join([char if char.isprintable() else ascii(char)[1:-1] for char in text])
