"""What the log says about a connection: one line for each event, whatever the client sent."""

import logging
from typing import Final, final

from warrenmq.core.broker.sockets import Endpoints
from warrenmq.protocols.amqp091.connection.terms import Terms

logger: Final = logging.getLogger("warrenmq.connections")


@final
class ConnectionLog:
    def __init__(self, endpoints: Endpoints, terms: Terms) -> None:
        self._endpoints = endpoints
        self._terms = terms

    def opened(self) -> None:
        self._write(logging.INFO, "opened")

    def closed(self, reason: str, level: int) -> None:
        self._write(level, f"closed: {reason}")

    def channel_error(self, channel: int, text: bytes) -> None:
        self._write(logging.WARNING, f"lost channel {channel}: {text.decode()}")

    def _write(self, level: int, event: str) -> None:
        if not logger.isEnabledFor(level):
            return
        terms = self._terms
        known = (("name", terms.connection_name), ("user", terms.user), ("vhost", terms.vhost))
        details = ", ".join([f"{label} '{value}'" for label, value in known if value])
        subject = self._endpoints.describe() + (f" ({details})" if details else "")
        logger.log(level, "connection %s", _printable(f"{subject} {event}"))


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join([char if char.isprintable() else ascii(char)[1:-1] for char in text])
