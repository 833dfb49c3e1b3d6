"""Reads and checks the value of a `shovel` parameter. The keys are RabbitMQ's."""

# Interpreted: it is not on a message's path.

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Final, TypeVar

from warrenmq.bridges.moving import ACK_MODES, NO_ACK, ON_CONFIRM, PREFETCH, PREFETCH_MAX
from warrenmq.bridges.uris import BridgeUri, parse_uris
from warrenmq.core.catalog.arguments import check_queue_arguments, parse_arguments
from warrenmq.core.errors import BrokerError, PreconditionFailedError, UnsupportedError
from warrenmq.core.message import properties
from warrenmq.core.message.message import NAME_MAX_BYTES
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.message.tables import encode_table

_Value = TypeVar("_Value")
_Default = TypeVar("_Default")

NEVER: Final = "never"
QUEUE_LENGTH: Final = "queue-length"

_RECONNECT_SECONDS: Final = 5.0
# Room for an exchange and a key, both escaped.
_ADDRESS_MAX_BYTES: Final = 2048
# Keys from before RabbitMQ 3.7, which it still takes.
_FORMER_KEYS: Final = {
    "src-prefetch-count": "prefetch-count",
    "src-delete-after": "delete-after",
    "dest-add-forward-headers": "add-forward-headers",
    "dest-add-timestamp-header": "add-timestamp-header",
    "dest-publish-properties": "publish-properties",
}


@dataclass(frozen=True)
class ShovelSide:
    """The source or the destination. Each name is None if it is not given."""

    protocol: str
    uris: tuple[BridgeUri, ...]
    queue: str | None
    exchange: str | None
    key: str | None
    queue_arguments: bytes
    is_predeclared: bool
    # With AMQP 1.0, in place of the others.
    address: str | None = None

    def names(self, prefix: str) -> dict[str, str]:
        names = {"queue": self.queue, "exchange": self.exchange, "exchange-key": self.key}
        names["address"] = self.address
        return {f"{prefix}-{key}": name for key, name in names.items() if name is not None}


@dataclass(frozen=True)
class ShovelDefinition:
    source: ShovelSide
    destination: ShovelSide
    ack_mode: str
    prefetch: int
    reconnect_seconds: float
    consumer_arguments: bytes
    # NEVER, QUEUE_LENGTH or a number of messages.
    delete_after: str | int
    adds_forward_headers: bool
    adds_timestamp: bool
    # Encoded, by their flags.
    properties: dict[int, bytes]


def parse_shovel(value: object, predeclared: bool = False) -> ShovelDefinition:
    """`predeclared` is for a side that does not say."""
    if not isinstance(value, dict):
        raise PreconditionFailedError("a shovel's definition must be a JSON object")
    keys = _ShovelKeys(value)
    shovel = ShovelDefinition(
        _side(keys, "src", predeclared),
        _side(keys, "dest", predeclared),
        keys.take("ack-mode", _one_of(*ACK_MODES), ON_CONFIRM),
        keys.take("src-prefetch-count", _prefetch, PREFETCH),
        keys.take("reconnect-delay", _seconds, _RECONNECT_SECONDS),
        keys.take("src-consumer-args", _consumer_arguments, b""),
        keys.take("src-delete-after", _delete_after, NEVER),
        keys.take("dest-add-forward-headers", _flag, False),
        keys.take("dest-add-timestamp-header", _flag, False),
        keys.take("dest-publish-properties", _properties, {}),
    )
    if keys.take("internal", _flag, False):
        raise UnsupportedError("internal: a shovel cannot be protected from deletion")
    if keys.left:
        raise PreconditionFailedError(f"a shovel has no key {', '.join(sorted(keys.left))}")
    if shovel.source.address and (shovel.delete_after == QUEUE_LENGTH or shovel.consumer_arguments):
        raise PreconditionFailedError(
            f"a source of amqp10 has no {QUEUE_LENGTH}, and takes no src-consumer-args"
        )
    if shovel.source.queue is None and shovel.source.exchange is None and not shovel.source.address:
        raise PreconditionFailedError("a shovel needs src-queue or src-exchange")
    if shovel.source.exchange == "":
        raise PreconditionFailedError("src-exchange cannot be the default exchange: use src-queue")
    if shovel.ack_mode == NO_ACK and shovel.delete_after != NEVER:
        raise PreconditionFailedError(
            "src-delete-after cannot go with no-ack, which would lose the messages beyond it"
        )
    return shovel


class _ShovelKeys:
    """A definition's keys that have yet to be read."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.left = dict(given)

    def take(self, key: str, read: Callable[[Any], _Value], default: _Default) -> _Value | _Default:
        former = self.left.pop(_FORMER_KEYS.get(key, key), None)
        value = self.left.pop(key, former)
        try:
            return default if value is None else read(value)
        except (BrokerError, ValueError, OverflowError, RecursionError) as error:
            raise PreconditionFailedError(f"{key}: {error}") from None


def _side(keys: _ShovelKeys, prefix: str, predeclared: bool) -> ShovelSide:
    protocol = keys.take(f"{prefix}-protocol", _one_of("amqp091", "local", "amqp10"), "amqp091")
    uris = keys.take(f"{prefix}-uri", parse_uris, ())
    if not uris:
        raise PreconditionFailedError(f"a shovel needs {prefix}-uri")
    if protocol == "amqp10":
        address = keys.take(f"{prefix}-address", _address, None)
        if address is None or any(uri.is_local for uri in uris):
            raise PreconditionFailedError(
                f"with amqp10, a shovel needs {prefix}-address, and a host in {prefix}-uri"
            )
        return ShovelSide(protocol, uris, None, None, None, b"", True, address)
    if protocol == "local":
        uris = tuple(
            replace(uri, scheme="amqp", host="", port=5672, names_port=False) for uri in uris
        )
    side = ShovelSide(
        protocol,
        uris,
        keys.take(f"{prefix}-queue", _queue_name, None),
        keys.take(f"{prefix}-exchange", _name, None),
        keys.take(f"{prefix}-exchange-key", _name, None),
        keys.take(f"{prefix}-queue-args", _queue_arguments, b""),
        keys.take(f"{prefix}-predeclared", _flag, predeclared),
    )
    if side.queue is not None and side.exchange is not None:
        raise PreconditionFailedError(
            f"a shovel takes {prefix}-queue or {prefix}-exchange, not both"
        )
    return side


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return str(value)

    return read


def _name(value: Any) -> str:
    if not isinstance(value, str) or len(value.encode()) > NAME_MAX_BYTES:
        raise ValueError(f"expected a string of {NAME_MAX_BYTES} bytes at most")
    return value


def _address(value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value.encode()) <= _ADDRESS_MAX_BYTES:
        raise ValueError(f"expected a string of 1 to {_ADDRESS_MAX_BYTES} bytes")
    return value


def _queue_name(value: Any) -> str:
    if value == "":
        raise ValueError("expected the name of a queue")
    return _name(value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


def _whole(value: Any, highest: int) -> int:
    if type(value) is not int or not 0 <= value <= highest:
        raise ValueError(f"expected a whole number from 0 to {highest}")
    return value


def _prefetch(value: Any) -> int:
    return _whole(value, PREFETCH_MAX)


def _seconds(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < 2**31:
        raise ValueError("expected a number of seconds")
    return float(value)


def _delete_after(value: Any) -> str | int:
    if value not in (NEVER, QUEUE_LENGTH) and not (type(value) is int and value >= 0):
        raise ValueError(f"expected {NEVER}, {QUEUE_LENGTH} or a number of messages")
    return value if isinstance(value, str) else int(value)


def _object(value: Any) -> dict[str, Any]:
    # RabbitMQ exports an empty object as an empty list.
    if value != [] and not isinstance(value, dict):
        raise ValueError("expected a JSON object")
    return dict(value)


def _table(value: Any) -> bytes:
    return encode_table(_object(value))


def _queue_arguments(value: Any) -> bytes:
    """Only each value is checked: which arguments a queue takes is for its own broker to say."""
    table = _table(value)
    arguments = {name: it for name, it in parse_arguments(table).items() if name != "x-queue-type"}
    check_queue_arguments("its queue", arguments, "classic", tuple(arguments))
    _one_of("classic", "quorum", "stream")(_object(value).get("x-queue-type", "classic"))
    return table


def _consumer_arguments(value: Any) -> bytes:
    if type(_object(value).get("x-priority", 0)) is not int:
        raise ValueError("x-priority must be a whole number")
    return _table(value)


def _properties(value: Any) -> dict[int, bytes]:
    encoded, whole = {}, b"\x00\x00"
    for name, given in _object(value).items():
        flag = properties.NAMES.get(name, properties.HEADERS)
        if flag == properties.HEADERS:
            raise ValueError(f"'{name}' is not a property that can be set")
        width = 8 if flag == properties.TIMESTAMP else 1
        try:
            if flag & properties.NUMBER_PROPERTIES:
                encoded[flag] = _whole(given, 256**width - 1).to_bytes(width)
            else:
                encoded[flag] = _name(given).encode()
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        whole = properties.with_property(whole, flag, encoded[flag])
    PropertyScan().read(whole)
    return encoded
