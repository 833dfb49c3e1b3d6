"""What the log says about an AMQP 0-9-1 connection."""

import logging
from typing import final

from warrenmq.core.broker.connection_log import log_connection
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.protocols.amqp091.connection.terms import Terms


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
        terms = self._terms
        known = {"name": terms.connection_name, "user": terms.user, "vhost": terms.vhost}
        log_connection(level, self._endpoints, known, event)
