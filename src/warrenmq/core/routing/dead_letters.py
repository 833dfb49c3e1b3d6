"""Turns a message that a queue gave up on into the one that its dead letter exchange gets."""

import logging
from functools import lru_cache
from typing import Final, final

from warrenmq.core.catalog.kinds import HISTORY
from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Queue
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.properties import (
    EXPIRATION,
    HEADERS,
    find_property,
    headers_of,
    with_headers,
    with_property,
)
from warrenmq.core.message.tables import (
    Field,
    decode_fields,
    encode_text,
    find_field,
    split_array,
    to_field,
)
from warrenmq.core.routing.history import RouteHistory, read_history
from warrenmq.core.routing.router import Router

_log: Final = logging.getLogger(__name__)

# Clients choose the routing keys, so the templates are forgotten at this number.
_TEMPLATES_MAX: Final = 4_096


@final
class DeadLetterBuilder:
    """Builds one queue's dead letters, from a template for those that die for the first time.

    Within one second, those with the same address, expiration and reason get the same new headers.
    """

    def __init__(self, router: Router, queue: Queue) -> None:
        self._router = router
        self._queue = queue
        self._settings: QueueSettings | None = None
        self._generation = 0
        self._second = 0
        self._templates: dict[tuple[bytes, bytes | None, str], _Template] = {}

    def prepare(
        self, settings: QueueSettings, message: Message, reason: str, wall_ms: int
    ) -> tuple[Message, list[Queue]]:
        properties = message.properties
        headers = headers_of(properties)
        template: _Template | None = None
        if not (message.history or b"-death" in headers or b"\2CC" in headers):
            template = self._template_for(settings, message, reason, wall_ms)
        if template is None or not template.holds_for_all:
            made = dead_letter(self._router, self._queue, settings, message, reason, wall_ms)
            return made[0], made[1]
        if properties != template.last_original:
            template.last_original = properties
            if message.ttl_ms != NO_TTL:
                properties = with_property(properties, EXPIRATION, None)
            template.last_rewritten = with_property(properties, HEADERS, headers + template.headers)
        bare = template.letter
        return _reissued(
            message, bare.address, template.last_rewritten, bare.history
        ), template.targets

    def _template_for(
        self, settings: QueueSettings, message: Message, reason: str, wall_ms: int
    ) -> "_Template":
        router = self._router
        if (
            settings is not self._settings
            or router.generation != self._generation
            or wall_ms // 1000 != self._second
            or len(self._templates) >= _TEMPLATES_MAX
        ):
            self._settings, self._generation = settings, router.generation
            self._second = wall_ms // 1000
            self._templates = {}
        expiration = find_property(message.properties, EXPIRATION)
        template = self._templates.get((message.address, expiration, reason))
        if template is None:
            properties = with_property(b"\0\0", EXPIRATION, expiration)
            bare = Message(message.address, properties, b"", False, 0, NO_TTL)
            made = dead_letter(router, self._queue, settings, bare, reason, wall_ms)
            template = _Template(made[0], made[1], made[2])
            self._templates[message.address, expiration, reason] = template
        return template


@final
class _Template:
    """The dead letter of a message that had no headers."""

    def __init__(self, letter: Message, targets: list[Queue], holds_for_all: bool) -> None:
        self.letter = letter
        self.headers = headers_of(letter.properties)
        self.targets = targets
        self.holds_for_all = holds_for_all
        # Neighbours often have the same properties, and can then share the new ones.
        self.last_original = b""
        self.last_rewritten = b""


def dead_letter(
    router: Router,
    queue: Queue,
    settings: QueueSettings,
    message: Message,
    reason: str,
    wall_ms: int,
) -> tuple[Message, list[Queue], bool]:
    """The message to publish, where to, and whether it was routed by its keys alone.

    `reason` is rejected, expired, maxlen or delivery_limit.
    """
    exchange = settings.dead_letter_exchange
    if exchange is None:
        return message, [], True
    letter, keys, died_in = unrouted_letter(queue, settings, message, reason, wall_ms)
    targets: list[Queue] = []
    routed, by_key_alone, _ = router.resolve(queue.vhost, exchange, keys, letter.properties)
    for target in routed:
        if encode_text(target.name) in died_in and not target.kind.is_hidden:
            _warn_of_cycle(queue.vhost, queue.name, target.name)
        else:
            targets.append(target)
    if settings.dead_letter_at_least_once and all(each.kind is HISTORY for each in targets):
        # The letter must wait for a real queue, as a history forgets.
        targets = []
    return letter, targets, by_key_alone


def unrouted_letter(
    queue: Queue, settings: QueueSettings, message: Message, reason: str, wall_ms: int
) -> tuple[Message, list[bytes], list[bytes]]:
    """The dead letter, the keys to route it by, and the queues that it may not go back to."""
    key_at = 1 + message.address[0]
    old_exchange, key = message.address[1:key_at], message.address[key_at + 1 :]
    history = read_history(message.history, headers_of(message.properties))
    death = _death(message, queue, reason, wall_ms, old_exchange, [key, *history.extra_keys])
    properties = with_property(_with_death(message.properties, death), EXPIRATION, None)

    # A rejection is a client's doing, so a loop that has one in it cannot spin by itself.
    died_in = [] if reason == "rejected" else [*history.queues, encode_text(queue.name)]
    if settings.dead_letter_routing_key is None:
        history = RouteHistory(history.extra_keys, history.blind_keys, died_in)
    else:
        key = settings.dead_letter_routing_key
        history = RouteHistory([], [], died_in)

    keys = [key, *history.extra_keys, *history.blind_keys]
    address = _short_string(encode_text(settings.dead_letter_exchange or "")) + _short_string(key)
    return _reissued(message, address, properties, history.encode()), keys, died_in


def deaths_in(headers: bytes, queue: str) -> int:
    """How often a message has been dead-lettered from the queue, by its `x-death`."""
    here = [entry for entry in _recorded_deaths(headers) if entry["queue"].text() == queue]
    return max([0, *[_next_count(entry.get("count")) - 1 for entry in here]])


def _reissued(message: Message, address: bytes, properties: bytes, history: bytes) -> Message:
    return Message(
        address,
        properties,
        message.body,
        message.persistent,
        message.priority,
        NO_TTL,
        history,
        message.origin,
    )


def _death(
    message: Message, queue: Queue, reason: str, wall_ms: int, exchange: bytes, keys: list[bytes]
) -> dict[str, object]:
    death: dict[str, object] = {
        "count": 1,
        "reason": reason,
        "queue": queue.name,
        "time": Field("T", (wall_ms // 1000).to_bytes(8, "big")),
        "exchange": Field("S", exchange),
        "routing-keys": [Field("S", key) for key in keys],
    }
    expiration = find_property(message.properties, EXPIRATION)
    if expiration is not None:
        death["original-expiration"] = Field("S", expiration)
    return death


def _with_death(properties: bytes, death: dict[str, object]) -> bytes:
    """`x-death` has one entry for each queue and reason, the latest first."""
    headers = headers_of(properties)
    latest = death
    others: list[dict[str, Field]] = []
    for entry in _recorded_deaths(headers):
        if entry["queue"].text() == death["queue"] and entry["reason"].text() == death["reason"]:
            latest = dict(entry)
            latest["count"] = _next_count(entry.get("count"))
        else:
            others.append(entry)
    added = {b"x-death": to_field([latest, *others])}
    for name in ("exchange", "queue", "reason"):
        first = f"x-first-death-{name}".encode()
        if find_field(headers, first) is None:
            added[first] = to_field(death[name])
        added[f"x-last-death-{name}".encode()] = to_field(death[name])
    return with_headers(properties, added)


def _recorded_deaths(headers: bytes) -> list[dict[str, Field]]:
    """A client may have sent anything under that name. What is no death is left out."""
    header = find_field(headers, b"x-death")
    if header is None or header.tag != "A":
        return []
    try:
        entries = [decode_fields(item.data) for item in split_array(header.data) if item.tag == "F"]
    except ValueError:
        return []
    return [entry for entry in entries if "queue" in entry and "reason" in entry]


def _next_count(count: Field | None) -> int:
    before = count.integer() if count is not None and count.is_integer() else 1
    return min(before + 1, 2**63 - 1)


def _short_string(text: bytes) -> bytes:
    return bytes([len(text)]) + text


# The cache is what keeps it to one warning for each cycle, rather than one for each message.
@lru_cache(maxsize=1024)
def _warn_of_cycle(vhost: str, source: str, target: str) -> None:
    _log.warning(
        "Dropping dead letters from queue %r to queue %r in vhost %r: they already died there, "
        "and no consumer has rejected them since",
        source,
        target,
        vhost,
    )
