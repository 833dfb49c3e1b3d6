"""What the outcomes of AMQP 1.0 ask of a queue."""

from typing import Final

from warrenmq.core.forwarding.proxy.consuming import REJECT, REQUEUE
from warrenmq.core.message.amqp10 import codes
from warrenmq.core.message.amqp10.fields import field_of
from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.message.amqp10.values import by_name
from warrenmq.protocols.amqp10.codec import errors, frames
from warrenmq.protocols.amqp10.codec.errors import SESSION, ConditionError
from warrenmq.protocols.amqp10.session.unsettled import ACCEPT, GIVE_BACK, DeliveryOutcome

# A queue keeps these in memory, and writes them to its log with each return.
ANNOTATIONS_MAX_BYTES: Final = 8 * 1024

_DISCARD: Final = DeliveryOutcome(frames.REJECTED, REJECT)


def read_outcome(reader: ValueReader, is_settled: bool) -> DeliveryOutcome | None:
    """From a disposition's `state`. None if that decides nothing yet."""
    if reader.fields == 0 or (reader.at < reader.end and reader.data[reader.at] == codes.NULL):
        return GIVE_BACK if is_settled else None
    code = reader.descriptor(frames.DESCRIPTOR_NAMES)
    if code == frames.ACCEPTED:
        return ACCEPT
    if code == frames.REJECTED:
        return _DISCARD
    if code == frames.RELEASED or code == frames.RECEIVED:
        return GIVE_BACK if is_settled or code == frames.RELEASED else None
    if code != frames.MODIFIED:
        text = f"Unrecognised state: {hex(code)} in DISPOSITION"
        raise ConditionError(SESSION, errors.INVALID_FIELD, text)
    reader.enter(codes.LIST8)
    if reader.end - reader.at > ANNOTATIONS_MAX_BYTES:
        text = f"the annotations of an outcome may be {ANNOTATIONS_MAX_BYTES} bytes at most"
        raise ConditionError(SESSION, errors.RESOURCE_LIMIT_EXCEEDED, text)
    has_failed, is_undeliverable = reader.flag_field(False), reader.flag_field(False)
    headers = _as_headers(reader.field())
    return DeliveryOutcome(code, REJECT if is_undeliverable else REQUEUE, has_failed, headers)


def _as_headers(annotations: object) -> bytes:
    named = by_name(annotations)
    for name in named:
        if not name.startswith("x-"):
            text = f"the annotation '{name}' of an outcome does not start with 'x-'"
            raise ConditionError(SESSION, errors.INVALID_FIELD, text)
    table = field_of(named)
    return b"" if table is None else table.data
