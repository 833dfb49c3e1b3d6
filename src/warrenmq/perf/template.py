"""A run's messages as frames that are built once. Only the few bytes that differ are written."""

import hashlib
from typing import Final, final

from librt.strings import BytesWriter, write_i64_be
from mypy_extensions import i64

from warrenmq.client.connection import CHANNEL
from warrenmq.client.requests import table, text
from warrenmq.core.message import properties
from warrenmq.perf.scenario import STAMP_BYTES, Scenario
from warrenmq.protocols.amqp091.codec.arguments import short
from warrenmq.protocols.amqp091.codec.frames import (
    BODY,
    FRAME_END,
    OVERHEAD,
    begin_frame,
    write_content_header,
    write_frame,
    write_method,
)
from warrenmq.protocols.amqp091.codec.methods import BASIC_PUBLISH

# Holds the place of a number in hexadecimal. No name on a command line can contain it.
_BLANK: Final = "\0number\0"
_DIGITS: Final = b"0123456789abcdef"
_ID: Final = "0" * 24 + _BLANK


def filler_for(size: int) -> bytes:
    """What follows the stamp: the same in every run, and with no pattern to hide a misplacement."""
    return hashlib.shake_128(b"warrenmq perf").digest(size - STAMP_BYTES)


def topic_pattern(queue: str) -> str:
    return f"{queue}.*.created.#"


@final
class MessageTemplate:
    def __init__(self, scenario: Scenario, queue: str, filler: bytes, frame_max: i64) -> None:
        self._keys: i64 = scenario.keys
        self._priorities: i64 = scenario.priorities
        room = frame_max - OVERHEAD
        first = min(scenario.size, room)
        # For each priority, all that precedes the stamp, cut where the numbers go.
        self._heads = [
            _head(scenario, queue, priority, first).split(_BLANK.encode())
            for priority in range(scenario.priorities)
        ]
        self._only_head = None if scenario.topic or len(self._heads) > 1 else self._heads[0][0]
        tail = BytesWriter()
        tail.write(filler[: first - STAMP_BYTES])
        tail.append(FRAME_END)
        for start in range(int(first) - STAMP_BYTES, len(filler), int(room)):
            write_frame(tail, BODY, CHANNEL, filler[start : start + room])
        self._tail = tail.getvalue()

    def write(self, out: BytesWriter, number: i64, now_ns: i64) -> None:
        head = self._only_head
        if head is None:
            self._write_varying_head(out, number)
        else:
            out.write(head)
        write_i64_be(out, number)
        write_i64_be(out, now_ns)
        out.write(self._tail)

    def _write_varying_head(self, out: BytesWriter, number: i64) -> None:
        pieces = self._heads[number % self._priorities]
        out.write(pieces[0])
        for index in range(1, len(pieces)):
            is_key = index == 1
            _write_digits(out, number % self._keys if is_key and self._keys else number)
            out.write(pieces[index])


def _write_digits(out: BytesWriter, number: i64) -> None:
    shift: i64 = 4 * len(_BLANK)
    while shift:
        shift -= 4
        out.append(_DIGITS[number >> shift & 15])


def _head(scenario: Scenario, queue: str, priority: int, first_frame_bytes: i64) -> bytes:
    key = f"{queue}.shop{_BLANK}.created.eu" if scenario.topic else queue
    values = {properties.DELIVERY_MODE: bytes([2 if scenario.persistent else 1])}
    if scenario.priorities > 1:
        values[properties.PRIORITY] = bytes([priority])
    if scenario.topic:
        values[properties.CONTENT_TYPE] = text("application/json")
        values[properties.HEADERS] = table({"trace-id": _ID})
        values[properties.MESSAGE_ID] = text(_ID)
    encoded = short(sum(values)) + b"".join([values[bit] for bit in sorted(values, reverse=True)])
    out = BytesWriter()
    write_method(
        out, CHANNEL, BASIC_PUBLISH, short(0) + text(scenario.exchange) + text(key) + b"\0"
    )
    write_content_header(out, CHANNEL, encoded, scenario.size)
    begin_frame(out, BODY, CHANNEL, first_frame_bytes)
    return out.getvalue()
