"""Puts messages into one queue by publishing them, for a broker that has no other way in."""

import asyncio
from typing import Final

from warrenmq.admin.migration.format import BatchResult, MigratedMessage
from warrenmq.client.connection import CHANNEL
from warrenmq.client.errors import ClientError, RefusedError
from warrenmq.client.requests import Request, text
from warrenmq.client.streams import AsyncConnection
from warrenmq.core.message.properties import (
    USER_ID,
    find_property,
    with_headers,
    with_property,
    without_header,
)
from warrenmq.core.message.tables import to_field
from warrenmq.migration.live.topology import DIRECT_REPLY, VhostTopology
from warrenmq.protocols.amqp091.codec import frames, methods
from warrenmq.protocols.amqp091.codec.arguments import flag, short, short_string

# Nothing else flows meanwhile, and that may be what would end the broker's alarm.
_CONFIRM_SECONDS: Final = 20.0


def addressed_to(
    queue: str, message: MigratedMessage, topology: VhostTopology, only_user: bytes | None
) -> MigratedMessage:
    """The publish that reaches only `queue`, with as much of the original as that allows.

    `only_user` is the one `user_id` that the broker would accept, if there is just one.
    """
    try:
        # These would route it to other queues a second time.
        properties = without_header(without_header(message.properties, b"CC"), b"BCC")
        user = find_property(properties, USER_ID)
        if user is not None and only_user not in (None, user):
            properties = with_property(properties, USER_ID, None)
            properties = with_headers(properties, {b"x-original-user-id": to_field(_text(user))})
        key, name = message.routing_key, queue.encode()
        if topology.leads_only_to(message.exchange, key, queue):
            return MigratedMessage(message.exchange, key, properties, message.body)
        if not message.exchange or _text(key) in topology.queues or key.startswith(b"amq."):
            return MigratedMessage("", name, properties, message.body)
        # The default exchange goes by this header too, and the broker takes it out.
        properties = with_headers(properties, {b"BCC": to_field([queue])})
        return MigratedMessage("", key, properties, message.body)
    except ValueError as error:
        raise RefusedError(f"a message's properties are malformed: {error}") from None


def _text(name: bytes) -> str:
    return name.decode(errors="replace")


class QueuePublisher:
    """On a connection that is in confirm mode, and has published nothing yet."""

    def __init__(self, connection: AsyncConnection) -> None:
        self.connection = connection
        self._published = 0

    async def publish(self, queue: str, messages: list[MigratedMessage]) -> BatchResult:
        # RabbitMQ returns a mandatory direct reply even when it has delivered it.
        is_mandatory = not queue.startswith(DIRECT_REPLY)
        accepted, returned = await self._confirmed(messages, is_mandatory)
        if returned and all(message.exchange for message in returned):
            # The binding has gone since it was listed.
            direct = [MigratedMessage("", queue.encode(), m.properties, m.body) for m in returned]
            resent, returned = await self._confirmed(direct, is_mandatory)
            accepted = accepted if resent == len(direct) else 0
        if returned:
            return BatchResult(0, "the queue is gone")
        return BatchResult(accepted, "" if accepted == len(messages) else "it was nacked")

    async def _confirmed(
        self, messages: list[MigratedMessage], is_mandatory: bool
    ) -> tuple[int, list[MigratedMessage]]:
        """How many of the first are acknowledged, and those that came back."""
        connection, first = self.connection, self._published + 1
        for message in messages:
            self._write(message, is_mandatory)
        self._published += len(messages)
        pending = set(range(first, self._published + 1))
        accepted = len(messages)
        returned: list[MigratedMessage] = []
        while pending:
            try:
                async with asyncio.timeout(_CONFIRM_SECONDS):
                    answer = await connection.next_method()
            except TimeoutError:
                why = connection.blocked_by or f"no confirm in {_CONFIRM_SECONDS:g} s"
                raise ClientError(f"{connection.url} takes no messages: {why}") from None
            if answer.method == methods.BASIC_RETURN:
                answer.short()
                answer.short_string()
                exchange, key = _text(answer.short_string()), answer.short_string()
                returned.append(MigratedMessage(exchange, key, *await connection.content()))
            elif answer.method in (methods.BASIC_ACK, methods.BASIC_NACK):
                tag, is_multiple = answer.long_long(), answer.flag()
                answered = {each for each in pending if each <= tag} if is_multiple else {tag}
                pending -= answered
                if answer.method == methods.BASIC_NACK and answered:
                    accepted = min(accepted, min(answered) - first)
        return accepted, returned

    def _write(self, message: MigratedMessage, is_mandatory: bool) -> None:
        connection, body = self.connection, message.body
        address = text(message.exchange) + short_string(message.routing_key)
        connection.send(Request(methods.BASIC_PUBLISH, short(0) + address + flag(is_mandatory)))
        frames.write_content_header(connection.out, CHANNEL, message.properties, len(body))
        step = connection.frame_max - frames.OVERHEAD
        for start in range(0, len(body), step):
            frames.write_frame(connection.out, frames.BODY, CHANNEL, body[start : start + step])
