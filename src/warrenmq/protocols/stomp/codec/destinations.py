"""The forms of a destination, and the exchange and routing key that each stands for."""

from typing import Final, final

from warrenmq.core.message.message import split_address
from warrenmq.protocols.stomp.codec.errors import StompError, shown

# The kinds, as RabbitMQ's errors name them.
EXCHANGE: Final = "exchange"
TOPIC: Final = "topic"
# A queue that is declared on first use; one that must exist; and the same, with any name.
QUEUE: Final = "queue"
EXISTING_QUEUE: Final = "amqqueue"
REPLY_QUEUE: Final = "reply_queue"
# Only for the header reply-to.
TEMP_QUEUE: Final = "temp_queue"

TEMP_QUEUE_PREFIX: Final = b"/temp-queue/"
_REPLY_QUEUE_PREFIX: Final = b"/reply-queue/"
_PREFIXES: Final = (b"/exchange", b"/topic", b"/queue", b"/amq/queue", _REPLY_QUEUE_PREFIX)
_KINDS: Final = {
    b"exchange": EXCHANGE,
    b"topic": TOPIC,
    b"queue": QUEUE,
    b"temp-queue": TEMP_QUEUE,
}
_TOPICS: Final = b"amq.topic"
_QUOTED: Final = [
    b"%%%02X" % byte if byte < 32 or byte > 127 or byte in b"/%" else bytes([byte])
    for byte in range(256)
]


@final
class StompDestination:
    def __init__(self, kind: str, exchange: bytes, key: bytes) -> None:
        self.kind = kind
        self.exchange = exchange
        # A routing key, a pattern, or a queue's name.
        self.key = key


def destination_in(command: bytes, headers: dict[bytes, bytes]) -> bytes:
    text = headers.get(b"destination")
    if text is None:
        raise StompError(
            "Missing destination", f"\"{shown(command)}\" must include a 'destination' header\n"
        )
    return text


def usable_destination(command: bytes, text: bytes, topic_exchange: bytes) -> StompDestination:
    """One that a client may send or subscribe to."""
    destination = parse_destination(text)
    if destination.kind == TEMP_QUEUE:
        raise StompError(
            "Invalid destination",
            f"'{shown(text)}' is not a valid destination for '{shown(command)}'\n",
        )
    if destination.kind == QUEUE and not destination.key:
        raise StompError("Invalid destination", "Destination cannot be blank")
    if destination.exchange == _TOPICS:
        destination.exchange = topic_exchange
    return destination


def parse_destination(text: bytes) -> StompDestination:
    if b"/" not in text:
        return StompDestination(QUEUE, b"", _unquoted(text))
    if text.startswith(_REPLY_QUEUE_PREFIX):
        name = text[len(_REPLY_QUEUE_PREFIX) :]
        return _named(REPLY_QUEUE, [name])
    parts = text.split(b"/")
    if parts[:3] == [b"", b"amq", b"queue"]:
        return _named(EXISTING_QUEUE, parts[3:])
    if parts[0] or parts[1] not in _KINDS:
        kinds = b", ".join([b"/temp-queue", *_PREFIXES]).decode()
        raise StompError(
            "Unknown destination",
            f"'{shown(text)}' is not a valid destination.\nValid destination types are: {kinds}.\n",
        )
    return _named(_KINDS[parts[1]], parts[2:])


def destination_of(address: bytes) -> bytes:
    """What a subscriber is told of where a message was sent."""
    exchange, key = split_address(address)
    if not exchange:
        return b"/queue/" + _quoted(key)
    if exchange == _TOPICS:
        return b"/topic/" + _quoted(key)
    return b"/exchange/" + _quoted(exchange) + (b"/" + _quoted(key) if key else b"")


def reply_destination(reply_to: bytes) -> bytes:
    """Other protocols' clients give a queue's bare name."""
    for prefix in _PREFIXES:
        if reply_to.startswith(prefix):
            return reply_to
    return _REPLY_QUEUE_PREFIX + reply_to


def name_of(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise StompError("Invalid destination", f"The name '{shown(raw)}' is not UTF-8\n") from None


def _named(kind: str, parts: list[bytes]) -> StompDestination:
    if not 1 <= len(parts) <= (2 if kind == EXCHANGE else 1) or not parts[0]:
        rest = b"".join([b"/" + part for part in parts])
        raise StompError(
            "Invalid destination", f"'{shown(rest)}' is not a valid {kind} destination\n"
        )
    name = _unquoted(parts[0])
    if kind == EXCHANGE:
        return StompDestination(kind, name, _unquoted(parts[1]) if len(parts) == 2 else b"")
    return StompDestination(kind, _TOPICS if kind == TOPIC else b"", name)


def _unquoted(text: bytes) -> bytes:
    """RabbitMQ undoes only this one of the escapes that it makes."""
    return text.replace(b"%2F", b"/")


def _quoted(text: bytes) -> bytes:
    return b"".join([_QUOTED[byte] for byte in text])
