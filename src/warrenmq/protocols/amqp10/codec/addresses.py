"""What the addresses of sources and targets stand for, in RabbitMQ's two formats."""

# Interpreted: an address is read once for each link, or for each `to` that a link has not seen.

import re
from dataclasses import dataclass
from typing import Final
from urllib.parse import unquote

from warrenmq.core.message.message import NAME_MAX_BYTES

MANAGEMENT: Final = "/management"

_STRAY_PERCENT: Final = re.compile("%(?![0-9a-fA-F]{2})")


@dataclass(frozen=True)
class NodeAddress:
    """A queue, or else an exchange and a key."""

    exchange: str = ""
    # None: each message's subject.
    key: str | None = None
    queue: str | None = None
    # Whether the queue is declared if it is missing.
    declares: bool = False


def is_version_2(address: str) -> bool:
    return address.startswith(("/queues/", "/exchanges/"))


def read_version_2(address: str) -> NodeAddress | None:
    """None if it is malformed."""
    try:
        if address.startswith("/queues/"):
            return _queue(decode_segment(address.removeprefix("/queues/")))
        match address.split("/"):
            case ["", "exchanges", exchange, *keys] if len(keys) <= 1:
                name = decode_segment(exchange)
                key = decode_segment("".join(keys))
                return None if name in ("", "amq.default") else _checked(NodeAddress(name, key))
    except ValueError:
        pass
    return None


def read_version_1(address: str) -> NodeAddress | None:
    """None if it is malformed. Only a slash is escaped in these."""
    match [part.replace("%2F", "/") for part in address.split("/")]:
        case [name] | ["", "queue", name]:
            return _queue(name, declares=True)
        case ["", "queue"]:
            return NodeAddress()
        case ["", "amq", "queue", name]:
            return _queue(name)
        case ["", "topic", key] if key:
            return _checked(NodeAddress("amq.topic", key))
        case ["", "exchange", exchange, *keys] if exchange and len(keys) <= 1:
            return _checked(NodeAddress(exchange, "".join(keys) or None))
    return None


def decode_segment(text: str) -> str:
    if _STRAY_PERCENT.search(text):
        raise ValueError(f"'{text}' has a % that starts no escape")
    return unquote(text, errors="strict")


def _queue(name: str, declares: bool = False) -> NodeAddress | None:
    return _checked(NodeAddress("", name, name, declares)) if name else None


def _checked(destination: NodeAddress) -> NodeAddress | None:
    names = (destination.exchange, destination.key or "")
    return destination if all(len(name.encode()) <= NAME_MAX_BYTES for name in names) else None
