"""The performatives that open things, as records. A malformed one raises `ValueError`."""

# Interpreted: no message comes this way.

from dataclasses import dataclass
from typing import Final, TypeVar

from warrenmq.core.message.amqp10.values import (
    Described,
    TypedArray,
    by_name,
    kind_of,
    plain,
    symbol,
)
from warrenmq.protocols.amqp10.codec import frames

_T = TypeVar("_T")
_FIELDS_MAX: Final = 14


class Fields:
    """The fields of a described list, each checked as it is asked for."""

    def __init__(self, subject: str, values: object) -> None:
        if not isinstance(values, list):
            raise ValueError(f"{subject} is not a list")
        self._subject = subject
        self.values: list[object] = [*values, *[None] * _FIELDS_MAX][:_FIELDS_MAX]

    def optional(self, index: int, kind: type[_T]) -> _T | None:
        value = plain(self.values[index])
        if value is None or type(value) is kind:
            return value if isinstance(value, kind) else None
        found = kind_of(self.values[index])
        raise ValueError(f"field {index} of {self._subject} may not be of type {found}")

    def required(self, index: int, kind: type[_T]) -> _T:
        value = self.optional(index, kind)
        if value is None:
            raise ValueError(f"field {index} of {self._subject} is missing")
        return value

    def number(self, index: int, default: int | None = None, bits: int = 32) -> int:
        is_absent = default is not None and self.values[index] is None
        number = default if is_absent else self.required(index, int)
        if number is None or not 0 <= number < 1 << bits:
            raise ValueError(f"field {index} of {self._subject} is out of range")
        return number

    def flag(self, index: int) -> bool:
        return self.optional(index, bool) is True

    def symbols(self, index: int) -> list[object]:
        """A field that may have one symbol or several."""
        value = self.values[index]
        items = value.items if isinstance(value, TypedArray) else value
        return [] if items is None else list(map(plain, _as_list(items)))


@dataclass(frozen=True)
class OpenFrame:
    container_id: str
    hostname: str
    frame_max: int
    channel_max: int
    idle_ms: int
    properties: dict[str, object]


@dataclass(frozen=True)
class BeginFrame:
    next_outgoing_id: int
    incoming_window: int
    outgoing_window: int
    handle_max: int


@dataclass(frozen=True)
class Terminus:
    """A source or a target. Only a source has a filter and outcomes."""

    fields: Fields
    address: str | None
    is_durable: bool
    # Whether it ends as soon as its link does.
    ends_with_link: bool
    is_dynamic: bool
    filters: dict[object, object] | None
    outcomes: list[object]
    capabilities: list[object]


@dataclass(frozen=True)
class AttachFrame:
    fields: Fields
    name: str
    handle: int
    # The client's role.
    is_receiver: bool
    send_mode: int
    receive_mode: int
    source: Terminus | None
    target: Terminus | None
    is_coordinator: bool
    wants_recovery: bool
    delivery_count: int
    # 0 is no limit.
    message_max: int
    properties: dict[str, object]


def read_open(value: object) -> OpenFrame:
    fields = Fields("open", value)
    return OpenFrame(
        container_id=fields.required(0, str),
        hostname=fields.optional(1, str) or "",
        frame_max=fields.number(2, frames.SERIAL_MASK),
        channel_max=fields.number(3, 0xFFFF, 16),
        idle_ms=fields.number(4, 0),
        properties=by_name(fields.optional(9, dict)),
    )


def read_begin(value: object) -> BeginFrame:
    fields = Fields("begin", value)
    if fields.values[0] is not None:
        raise ValueError("begin answers one that the broker has not sent")
    handle_max = fields.number(4, frames.SERIAL_MASK)
    return BeginFrame(fields.number(1), fields.number(2), fields.number(3), handle_max)


def read_attach(value: object) -> AttachFrame:
    fields = Fields("attach", value)
    is_coordinator = code_of(fields.values[6]) == frames.COORDINATOR
    send_mode = fields.number(3, frames.MIXED)
    if send_mode > frames.MIXED:
        raise ValueError(f"attach has the unknown snd-settle-mode {send_mode}")
    return AttachFrame(
        fields=fields,
        name=fields.required(0, str),
        handle=fields.number(1),
        is_receiver=fields.required(2, bool),
        send_mode=send_mode,
        receive_mode=fields.number(4, 0, 1),
        source=_read_terminus(fields.values[5], frames.SOURCE),
        target=None if is_coordinator else _read_terminus(fields.values[6], frames.TARGET),
        is_coordinator=is_coordinator,
        wants_recovery=bool(fields.optional(7, dict)) or fields.flag(8),
        delivery_count=fields.number(9, 0),
        message_max=fields.number(10, 0, 64),
        properties=by_name(fields.optional(13, dict)),
    )


def code_of(value: object) -> int | None:
    """The number of a described value's descriptor."""
    descriptor = plain(value.descriptor) if isinstance(value, Described) else None
    if isinstance(descriptor, str):
        return frames.DESCRIPTOR_NAMES.get(descriptor.encode())
    return descriptor if isinstance(descriptor, int) else None


def describe_error(value: object) -> str:
    """What a client gives as its reason to close."""
    if not isinstance(value, Described):
        return ""
    condition, description = map(plain, Fields("error", value.value).values[:2])
    return f"{condition} {description or ''}".strip()


def with_symbol_keys(entries: dict[str, object]) -> dict[object, object]:
    return {symbol(name): value for name, value in entries.items()}


def _read_terminus(value: object, code: int) -> Terminus | None:
    if value is None:
        return None
    is_source = code == frames.SOURCE
    subject = "source" if is_source else "target"
    if not isinstance(value, Described) or code_of(value) != code:
        raise ValueError(f"the {subject} of attach is no {subject}")
    fields = Fields(subject, value.value)
    return Terminus(
        fields=fields,
        address=fields.optional(0, str),
        is_durable=fields.number(1, 0) != 0,
        ends_with_link=fields.optional(2, str) == "link-detach" and fields.number(3, 0) == 0,
        is_dynamic=fields.flag(4),
        filters=fields.optional(7, dict) if is_source else None,
        outcomes=fields.symbols(9) if is_source else [],
        capabilities=fields.symbols(10 if is_source else 6),
    )


def _as_list(items: object) -> list[object]:
    return items if isinstance(items, list) else [items]
