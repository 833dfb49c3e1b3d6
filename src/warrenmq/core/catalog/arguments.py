"""The `x-` arguments of queues and exchanges: which values are valid, and which are equivalent."""

import re
from collections.abc import Callable, Iterable
from typing import Final

from warrenmq.core.catalog.wording import erlang_binary, type_name, value_text
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.tables import Field, decode_fields, decode_table

# Ten years, as in RabbitMQ.
EXPIRY_MAX_MS: Final = 315_360_000_000
PRIORITY_MAX: Final = 255
PARTITIONS_MIN: Final = 2
PARTITIONS_MAX: Final = 256
SEGMENT_MAX_BYTES: Final = 3_000_000_000
FILTER_MIN_BYTES: Final = 16
FILTER_MAX_BYTES: Final = 255

# As good as for ever, and within what the compiled code takes.
_AGE_MAX_MS: Final = 1 << 60
_DAY_MS: Final = 86_400_000
_UNIT_MS: Final = {
    "s": 1_000,
    "m": 60_000,
    "h": 3_600_000,
    "D": _DAY_MS,
    "M": 30 * _DAY_MS,
    "Y": 365 * _DAY_MS,
}
# The type of exchange that a federation link declares on its upstream.
FEDERATION_UPSTREAM: Final = "x-federation-upstream"

Arguments = dict[str, Field]
# Returns what is wrong with the value, as RabbitMQ prints it.
_Rule = Callable[[Field], str | None]


def parse_arguments(content: bytes) -> Arguments:
    try:
        decode_table(content)
    except ValueError as error:
        raise PreconditionFailedError(f"invalid arguments: {error}") from None
    return decode_fields(content)


def age_ms(text: str) -> int | None:
    """Of an age such as "7D". None if it is not one."""
    match = re.fullmatch("0*([1-9][0-9]{0,17})([YMDhms])", text)
    return None if match is None else min(int(match[1]) * _UNIT_MS[match[2]], _AGE_MAX_MS)


def _unacceptable(field: Field) -> str:
    return f"{{unacceptable_type,{type_name(field)}}}"


def _integer(field: Field) -> str | None:
    if field.is_integer():
        return None
    return f'"expected integer, got {type_name(field)}"'


def _count(field: Field) -> str | None:
    if field.is_integer() and field.integer() < 0:
        return f"{{value_negative,{field.integer()}}}"
    return _integer(field)


def _ttl(field: Field) -> str | None:
    if field.is_integer() and field.integer() > EXPIRY_MAX_MS:
        return f"{{value_too_large,{field.integer()}}}"
    return _count(field)


def _expires(field: Field) -> str | None:
    if field.is_integer() and field.integer() == 0:
        return "{value_zero,0}"
    return _ttl(field)


def _priority(field: Field) -> str | None:
    if field.is_integer() and field.integer() > PRIORITY_MAX:
        return f"{{max_value_exceeded,{field.integer()}}}"
    return _count(field)


def _positive(field: Field) -> str | None:
    if field.is_integer() and field.integer() == 0:
        return "{value_zero,0}"
    return _count(field)


def _version(field: Field) -> str | None:
    if field.is_integer() and field.integer() >= 0 and field.integer() not in (1, 2):
        return f"\"unsupported queue version '{field.integer()}'\""
    return _count(field)


def _partitions(field: Field) -> str | None:
    if field.is_integer() and not PARTITIONS_MIN <= field.integer() <= PARTITIONS_MAX:
        return f'"expected {PARTITIONS_MIN} to {PARTITIONS_MAX}, got {field.integer()}"'
    return _integer(field)


def _age(field: Field) -> str | None:
    return "invalid_max_age" if field.tag == "S" and not age_ms(field.text()) else _string(field)


def _boolean(field: Field) -> str | None:
    return None if field.tag == "t" else _unacceptable(field)


def _string(field: Field) -> str | None:
    return None if field.tag == "S" else _unacceptable(field)


def _short_string(field: Field) -> str | None:
    if field.tag == "S" and len(field.data) > 255:
        return '"longer than 255 bytes"'
    return _string(field)


def _one_of(problem: str, *choices: str) -> _Rule:
    def rule(field: Field) -> str | None:
        if field.tag != "S" or field.text() in choices:
            return _string(field)
        return problem.replace("?", value_text(field))

    return rule


_QUEUE_RULES: Final[dict[str, _Rule]] = {
    "x-expires": _expires,
    "x-message-ttl": _ttl,
    "x-dead-letter-routing-key": _short_string,
    "x-dead-letter-strategy": _one_of("invalid_dlx_strategy", "at-most-once", "at-least-once"),
    "x-max-length": _count,
    "x-max-length-bytes": _count,
    "x-max-in-memory-length": _count,
    "x-max-in-memory-bytes": _count,
    "x-max-priority": _priority,
    "x-overflow": _one_of("invalid_overflow", "drop-head", "reject-publish", "reject-publish-dlx"),
    "x-queue-mode": _one_of("\"unsupported queue mode '?'\"", "default", "lazy"),
    "x-queue-version": _version,
    "x-partitions": _partitions,
    "x-single-active-consumer": _boolean,
    "x-queue-type": _one_of("\"unsupported queue type '?'\"", "classic", "quorum", "stream"),
    "x-quorum-initial-group-size": _positive,
    "x-max-age": _age,
    "x-initial-cluster-size": _positive,
    "x-stream-max-segment-size-bytes": _count,
    "x-queue-leader-locator": _one_of(
        "invalid_queue_locator_arg", "client-local", "balanced", "random", "least-leaders"
    ),
    "x-queue-master-locator": _one_of(
        "invalid_queue_locator_arg", "client-local", "min-masters", "random", "balanced"
    ),
}

_SHARED: Final = (
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-single-active-consumer",
    "x-queue-type",
    "x-partitions",
    # RabbitMQ takes it on classic queues from 4.0 on.
    "x-queue-leader-locator",
)
# What each type of queue takes. These are also the arguments that a redeclare must repeat.
CLASSIC_ARGUMENTS: Final = (
    *_SHARED,
    "x-max-priority",
    "x-queue-mode",
    "x-queue-version",
    "x-queue-master-locator",
)
QUORUM_ARGUMENTS: Final = (
    *_SHARED,
    "x-dead-letter-strategy",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-quorum-initial-group-size",
    "x-delivery-limit",
)
STREAM_ARGUMENTS: Final = (
    "x-queue-type",
    "x-queue-leader-locator",
    "x-max-length-bytes",
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
    "x-initial-cluster-size",
)


def check_queue_arguments(
    subject: str, arguments: Arguments, queue_type: str, allowed: tuple[str, ...]
) -> None:
    _check_exchange_name(subject, arguments, "x-dead-letter-exchange")
    for name in (*CLASSIC_ARGUMENTS, *QUORUM_ARGUMENTS, *STREAM_ARGUMENTS):
        if name in arguments and name not in allowed:
            raise PreconditionFailedError(
                f"invalid arg '{name}' for {subject} of queue type rabbit_{queue_type}_queue"
            )
    for name, rule in _QUEUE_RULES.items():
        if name in arguments and (problem := rule(arguments[name])):
            raise _invalid(subject, name, problem)
    if "x-dead-letter-routing-key" in arguments and "x-dead-letter-exchange" not in arguments:
        raise _invalid(subject, "x-dead-letter-routing-key", "routing_key_but_no_dlx_defined")
    _check_stream_sizes(arguments)


def _check_stream_sizes(arguments: Arguments) -> None:
    segment = arguments.get("x-stream-max-segment-size-bytes")
    if segment is not None and segment.integer() > SEGMENT_MAX_BYTES:
        raise PreconditionFailedError("Exceeded max value for x-stream-max-segment-size-bytes")
    size = arguments.get("x-stream-filter-size-bytes")
    if size is not None and not size.is_integer():
        raise PreconditionFailedError("Invalid type for x-stream-filter-size-bytes")
    if size is not None and not FILTER_MIN_BYTES <= size.integer() <= FILTER_MAX_BYTES:
        raise PreconditionFailedError("Invalid value for x-stream-filter-size-bytes")


def check_exchange_arguments(subject: str, arguments: Arguments, kind: str) -> None:
    _check_exchange_name(subject, arguments, "alternate-exchange")
    length = arguments.get("x-recent-history-length")
    if kind == "x-recent-history" and length is not None and _positive(length):
        shown = erlang_binary(length.data) if length.tag == "S" else value_text(length)
        raise PreconditionFailedError(
            f"Invalid argument {shown}, 'x-recent-history-length' must be a positive integer"
        )
    hops = arguments.get("x-max-hops")
    if kind == FEDERATION_UPSTREAM and (hops is None or not hops.is_integer()):
        flaw = "missing" if hops is None else "must be of type long"
        raise PreconditionFailedError(f"Argument x-max-hops {flaw}")
    if kind != "x-consistent-hash":
        return
    header, hashed = arguments.get("hash-header"), arguments.get("hash-property")
    if header is not None and hashed is not None:
        raise PreconditionFailedError("hash-header and hash-property are mutually exclusive")
    if header is not None and (problem := _string(header)):
        raise _invalid(subject, "hash-header", problem)
    if hashed is not None and hashed.data not in (b"correlation_id", b"message_id", b"timestamp"):
        raise PreconditionFailedError(f"Unsupported property: {value_text(hashed)}")


def _check_exchange_name(subject: str, arguments: Arguments, name: str) -> None:
    field = arguments.get(name)
    if field is not None and field.tag != "S":
        raise PreconditionFailedError(
            f"invalid type '{type_name(field)}' for arg '{name}' in {subject}"
        )
    if field is not None and (problem := _short_string(field)):
        raise _invalid(subject, name, problem)


def _invalid(subject: str, name: str, problem: str) -> PreconditionFailedError:
    return PreconditionFailedError(f"invalid arg '{name}' for {subject}: {problem}")


def check_match_mode(arguments: Arguments) -> None:
    mode = arguments.get("x-match")
    if mode is None:
        return
    if mode.tag != "S":
        raise PreconditionFailedError(
            f"Invalid x-match field type {type_name(mode)} (value {value_text(mode)}); "
            "expected longstr"
        )
    if mode.text() not in ("all", "any", "all-with-x", "any-with-x"):
        raise PreconditionFailedError(
            f"Invalid x-match field value {erlang_binary(mode.data)}; "
            "expected all, any, all-with-x, or any-with-x"
        )


def inequivalent(subject: str, name: str, received: str, current: str) -> PreconditionFailedError:
    return PreconditionFailedError(
        f"inequivalent arg '{name}' for {subject}: received {received} but current is {current}"
    )


def check_same_flag(subject: str, name: str, received: bool, current: bool) -> None:
    if received != current:
        raise inequivalent(subject, name, f"'{received}'".lower(), f"'{current}'".lower())


def check_same_arguments(
    subject: str, names: Iterable[str], received: Arguments, current: Arguments
) -> None:
    for name in names:
        new, old = received.get(name), current.get(name)
        if new is None and old is None:
            continue
        if new is None or old is None:
            raise inequivalent(subject, name, _typed_text(new), _typed_text(old))
        if new.comparable() != old.comparable():
            raise inequivalent(subject, name, f"'{value_text(new)}'", f"'{value_text(old)}'")


def _typed_text(field: Field | None) -> str:
    if field is None:
        return "none"
    return f"the value '{value_text(field)}' of type '{type_name(field)}'"
