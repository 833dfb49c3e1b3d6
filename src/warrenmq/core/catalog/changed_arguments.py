"""The arguments of a live queue that an operator has changed, beside those it was declared with.

`Queue.changed_arguments` has each new value, or a void for an argument that was taken away.
`Queue.former_arguments` has an array of each one's earlier changes, which clients may declare.
"""

from typing import Final

from msgspec.structs import replace

from warrenmq.core.catalog.arguments import Arguments, check_queue_arguments, parse_arguments
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.tables import (
    Field,
    decode_fields,
    encode_table,
    split_array,
    to_field,
)

# Those that a policy can set on a running queue.
CHANGEABLE: Final = (
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-delivery-limit",
    "x-consumer-timeout",
)
# For each argument. A client that declares a change from before these is refused.
FORMER_VALUES_MAX: Final = 8

# A declaration may give these any value, and one that is no number is passed over.
_UNCHECKED_NUMBERS: Final = ("x-delivery-limit", "x-consumer-timeout")
_VOID: Final = Field("V", b"")


def arguments_in_force(queue: Queue) -> bytes:
    if not queue.changed_arguments:
        return queue.arguments
    merged = decode_fields(queue.arguments) | decode_fields(queue.changed_arguments)
    return encode_table({name: field for name, field in merged.items() if field.tag != "V"})


def with_changes(queue: Queue, changes: bytes, reset: bool, former: bytes = b"") -> Queue:
    """The queue with `changes` on top of its earlier ones, or with `reset` in place of them."""
    subject = queue_name(queue.vhost, queue.name)
    declared, before = decode_fields(queue.arguments), decode_fields(queue.changed_arguments)
    after: Arguments = {} if reset else dict(before)
    for name, field in parse_arguments(changes).items():
        _check_changeable(subject, name, field)
        if _is_same(field, declared.get(name, _VOID)):
            after.pop(name, None)
        else:
            after[name] = field
    history = _former_values(subject, former or queue.former_arguments)
    for name, old in before.items():
        if name not in after or not _is_same(old, after[name]):
            others = [each for each in history.get(name, []) if not _is_same(each, old)]
            history[name] = [*others, old]
    changed = replace(
        queue,
        changed_arguments=encode_table({name: after[name] for name in sorted(after)}),
        former_arguments=encode_table(
            {name: to_field(history[name][-FORMER_VALUES_MAX:]) for name in sorted(history)}
        ),
    )
    in_force = decode_fields(arguments_in_force(changed))
    check_queue_arguments(subject, in_force, queue.kind.type, queue.kind.arguments)
    return changed


def arguments_to_repeat(queue: Queue, received: Arguments) -> Arguments:
    """What a redeclaration is compared with: for each argument, any value that it has had."""
    expected = parse_arguments(queue.arguments)
    if not (queue.changed_arguments or queue.former_arguments):
        return expected
    values = _former_values("", queue.former_arguments)
    for name, field in decode_fields(queue.changed_arguments).items():
        values.setdefault(name, []).append(field)
    for name, fields in values.items():
        if any(_is_same(received.get(name, _VOID), field) for field in fields):
            expected.pop(name, None)
            if name in received:
                expected[name] = received[name]
    return expected


def _former_values(subject: str, table: bytes) -> dict[str, list[Field]]:
    values: dict[str, list[Field]] = {}
    for name, field in parse_arguments(table).items():
        if name not in CHANGEABLE or field.tag != "A":
            raise PreconditionFailedError(f"invalid former values of '{name}' for {subject}")
        values[name] = split_array(field.data)
    return values


def _check_changeable(subject: str, name: str, field: Field) -> None:
    if name not in CHANGEABLE:
        raise PreconditionFailedError(
            f"'{name}' of {subject} cannot be changed. These can: {', '.join(CHANGEABLE)}"
        )
    is_count = field.is_integer() and field.integer() >= 0
    if name in _UNCHECKED_NUMBERS and not (is_count or field.tag == "V"):
        raise PreconditionFailedError(
            f"invalid arg '{name}' for {subject}: expected an integer of 0 or more"
        )


def _is_same(one: Field, other: Field) -> bool:
    return one.comparable() == other.comparable()
