"""The broker's half of an attach. A terminus is given as it was decoded, or as its fields."""

# Interpreted: no message comes this way.

from typing import Final

from warrenmq.core.message.amqp10.values import Described, TypedValue, symbol, symbols, uint, ulong
from warrenmq.core.message.amqp10.writing import composite
from warrenmq.protocols.amqp10.codec import frames
from warrenmq.protocols.amqp10.codec.performatives import AttachFrame, Terminus

TEMPORARY_QUEUE: Final = "temporary-queue"
# RabbitMQ's name for direct replies.
VOLATILE_QUEUE: Final = "rabbitmq:volatile-queue"

_OUTCOMES: Final = [f"amqp:{n}:list" for n in ("accepted", "rejected", "released", "modified")]
_DYNAMIC_PROPERTIES: Final = {
    symbol("lifetime-policy"): Described(symbol("amqp:delete-on-close:list"), []),
    symbol("supported-dist-modes"): symbols(["move"]),
}
# The places of a source's fields.
_FILTER: Final = 7
_DEFAULT_OUTCOME: Final = 8
_OUTCOME_NAMES: Final = 9
_SOURCE_FIELDS: Final = 11


def refusal(attach: AttachFrame) -> Described:
    """One without the broker's terminus, which a detach is to follow."""
    name, handle, _, send_mode, receive_mode, source, target = attach.fields.values[:7]
    fields = [name, handle, not attach.is_receiver, send_mode, receive_mode]
    rest = [None, target, None, None, uint(0)] if attach.is_receiver else [source]
    return composite(frames.ATTACH, fields + rest)


def as_receiver(attach: AttachFrame, target: object, message_max: int, echoes: bool) -> Described:
    """With `echoes`, the client's properties are the link's."""
    given = attach.fields.values
    fields = [given[0], given[1], True, given[3], _mode(0), given[5]]
    fields += [_terminus(frames.TARGET, target), None, None, None, ulong(message_max)]
    return composite(frames.ATTACH, [*fields, None, None, given[13] if echoes else None])


def as_sender(
    attach: AttachFrame, source: object, offered: object = None, echoes: bool = False
) -> Described:
    given = attach.fields.values
    is_settled = attach.send_mode == frames.SETTLED or echoes
    mode = _mode(frames.SETTLED if is_settled else frames.UNSETTLED)
    fields = [given[0], given[1], False, mode, given[4], _terminus(frames.SOURCE, source)]
    fields += [given[6], None, None, uint(0), given[10], offered]
    return composite(frames.ATTACH, [*fields, None, given[13] if echoes else None])


def static_source(source: Terminus) -> list[object]:
    fields = source.fields.values[:_SOURCE_FIELDS]
    fields[_DEFAULT_OUTCOME] = composite(frames.RELEASED, [])
    fields[_OUTCOME_NAMES] = fields[_OUTCOME_NAMES] or symbols(_OUTCOMES)
    return fields


def dynamic_terminus(attach: AttachFrame, address: str, capability: str) -> list[object]:
    fields = [address, uint(0), symbol("link-detach"), uint(0), True, _DYNAMIC_PROPERTIES]
    if attach.is_receiver:
        fields += [symbol("move"), None, composite(frames.RELEASED, []), symbols(_OUTCOMES)]
    return [*fields, symbols([capability])]


def with_filters(source: list[object], filters: object) -> list[object]:
    return [*source[:_FILTER], filters, *source[_FILTER + 1 :]]


def unknown_outcomes(source: Terminus) -> list[object]:
    return [name for name in source.outcomes if name not in _OUTCOMES]


def _terminus(code: int, terminus: object) -> object:
    return composite(code, terminus) if isinstance(terminus, list) else terminus


def _mode(number: int) -> TypedValue:
    return TypedValue("ubyte", number)
