"""The methods that a client sends, encoded."""

from typing import Final, NamedTuple

from warrenmq.core.message.tables import encode_table
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import (
    Arguments,
    flag,
    long,
    long_long,
    long_string,
    short,
    short_string,
)

_PASSIVE: Final = 1
_DURABLE: Final = 2
_EXCLUSIVE: Final = 4
_NO_ACK: Final = 2
_NO_TICKET: Final = b"\x00\x00"
_NO_FLAGS: Final = b"\x00"
_NO_TABLE: Final = b"\x00\x00\x00\x00"
# A connection has one consumer at a time.
_CONSUMER_TAG: Final = "perf"


class Request(NamedTuple):
    method: int
    arguments: bytes

    @property
    def answer(self) -> int:
        return self.method + 1


class QueueDepth(NamedTuple):
    ready: int
    consumers: int


def read_depth(declare_ok: Arguments) -> QueueDepth:
    declare_ok.short_string()
    return QueueDepth(declare_ok.long(), declare_ok.long())


def text(value: str) -> bytes:
    return short_string(value.encode())


def table(entries: dict[str, object]) -> bytes:
    return long_string(encode_table(entries))


def declare_queue(name: str, arguments: dict[str, object] | None = None) -> Request:
    return _declare_queue(name, _DURABLE, arguments or {})


def declare_exclusive_queue(name: str) -> Request:
    return _declare_queue(name, _EXCLUSIVE, {})


def inspect_queue(name: str) -> Request:
    return _declare_queue(name, _PASSIVE, {})


def _declare_queue(name: str, flags: int, arguments: dict[str, object]) -> Request:
    fields = _NO_TICKET + text(name) + bytes([flags]) + table(arguments)
    return Request(methods.QUEUE_DECLARE, fields)


def purge_queue(name: str) -> Request:
    return Request(methods.QUEUE_PURGE, _NO_TICKET + text(name) + _NO_FLAGS)


def delete_queue(name: str) -> Request:
    return Request(methods.QUEUE_DELETE, _NO_TICKET + text(name) + _NO_FLAGS)


def bind(queue: str, exchange: str, key: str) -> Request:
    fields = _NO_TICKET + text(queue) + text(exchange) + text(key) + _NO_FLAGS + _NO_TABLE
    return Request(methods.QUEUE_BIND, fields)


def declare_exchange(name: str, kind: str, arguments: dict[str, object] | None = None) -> Request:
    fields = _NO_TICKET + text(name) + text(kind) + bytes([_DURABLE]) + table(arguments or {})
    return Request(methods.EXCHANGE_DECLARE, fields)


def delete_unused_exchange(name: str) -> Request:
    return Request(methods.EXCHANGE_DELETE, _NO_TICKET + text(name) + flag(True))


def select_confirms() -> Request:
    return Request(methods.CONFIRM_SELECT, _NO_FLAGS)


def limit_prefetch(count: int) -> Request:
    return Request(methods.BASIC_QOS, long(0) + short(count) + _NO_FLAGS)


def consume(queue: str, no_ack: bool) -> Request:
    flags = bytes([_NO_ACK if no_ack else 0])
    fields = _NO_TICKET + text(queue) + text(_CONSUMER_TAG) + flags + _NO_TABLE
    return Request(methods.BASIC_CONSUME, fields)


def get(queue: str, no_ack: bool) -> Request:
    return Request(methods.BASIC_GET, _NO_TICKET + text(queue) + flag(no_ack))


def ack(tag: int, multiple: bool) -> Request:
    return Request(methods.BASIC_ACK, long_long(tag) + flag(multiple))


def close(method: int) -> Request:
    """`method` is connection.close or channel.close."""
    return Request(method, short(200) + text("") + long(methods.NO_METHOD))


def cancel() -> Request:
    return Request(methods.BASIC_CANCEL, text(_CONSUMER_TAG) + _NO_FLAGS)
