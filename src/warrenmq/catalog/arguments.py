"""The `x-` arguments of queues and exchanges: which values are valid, and which are equivalent."""

from collections.abc import Callable, Iterable
from typing import Final

from warrenmq.amqp.tables import Field, decode_fields, decode_table
from warrenmq.catalog.wording import erlang_binary, type_name, value_text
from warrenmq.errors import PreconditionFailedError

# Ten years, as in RabbitMQ.
EXPIRY_MAX_MS: Final = 315_360_000_000
PRIORITY_MAX: Final = 255

Arguments = dict[str, Field]
# Returns what is wrong with the value, as RabbitMQ prints it.
_Rule = Callable[[Field], str | None]


def parse_arguments(content: bytes) -> Arguments:
    try:
        decode_table(content)
    except ValueError as error:
        raise PreconditionFailedError(f"invalid arguments: {error}") from None
    return decode_fields(content)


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


def _group_size(field: Field) -> str | None:
    if field.is_integer() and field.integer() == 0:
        return "{value_zero,0}"
    return _count(field)


def _version(field: Field) -> str | None:
    if field.is_integer() and field.integer() >= 0 and field.integer() not in (1, 2):
        return f"\"unsupported queue version '{field.integer()}'\""
    return _count(field)


def _boolean(field: Field) -> str | None:
    return None if field.tag == "t" else f'"expected boolean, got {type_name(field)}"'


def _string(field: Field) -> str | None:
    return None if field.tag == "S" else _unacceptable(field)


def _one_of(problem: str, *choices: str) -> _Rule:
    def rule(field: Field) -> str | None:
        if field.tag != "S" or field.text() in choices:
            return _string(field)
        return problem.replace("?", value_text(field))

    return rule


_QUEUE_RULES: Final[dict[str, _Rule]] = {
    "x-expires": _expires,
    "x-message-ttl": _ttl,
    "x-dead-letter-exchange": _string,
    "x-dead-letter-routing-key": _string,
    "x-dead-letter-strategy": _one_of("invalid_dlx_strategy", "at-most-once", "at-least-once"),
    "x-max-length": _count,
    "x-max-length-bytes": _count,
    "x-max-in-memory-length": _count,
    "x-max-in-memory-bytes": _count,
    "x-max-priority": _priority,
    "x-overflow": _one_of("invalid_overflow", "drop-head", "reject-publish", "reject-publish-dlx"),
    "x-queue-mode": _one_of("\"unsupported queue mode '?'\"", "default", "lazy"),
    "x-queue-version": _version,
    "x-single-active-consumer": _boolean,
    "x-queue-type": _one_of("\"unsupported queue type '?'\"", "classic", "quorum", "stream"),
    "x-quorum-initial-group-size": _group_size,
    "x-queue-leader-locator": _one_of(
        "invalid_queue_locator_arg", "client-local", "balanced", "random", "least-leaders"
    ),
    "x-delivery-limit": _count,
    "x-consumer-timeout": _count,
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
    "x-queue-leader-locator",
)
STREAM_ARGUMENTS: Final = (
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
    "x-initial-cluster-size",
)


def check_queue_arguments(subject: str, arguments: Arguments) -> None:
    for name, rule in _QUEUE_RULES.items():
        problem = rule(arguments[name]) if name in arguments else None
        if name == "x-dead-letter-routing-key" and name in arguments and problem is None:
            problem = _dead_letter_key_problem(arguments)
        if problem is not None:
            raise PreconditionFailedError(f"invalid arg '{name}' for {subject}: {problem}")


def _dead_letter_key_problem(arguments: Arguments) -> str | None:
    if "x-dead-letter-exchange" not in arguments:
        return "routing_key_but_no_dlx_defined"
    if len(arguments["x-dead-letter-routing-key"].data) > 255:
        return "a routing key is at most 255 bytes long"
    return None


def check_exchange_arguments(subject: str, arguments: Arguments) -> None:
    alternate = arguments.get("alternate-exchange")
    if alternate is not None and alternate.tag != "S":
        raise PreconditionFailedError(
            f"invalid arg 'alternate-exchange' for {subject}: {{invalid_type,{type_name(alternate)}}}"
        )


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
        if new is None or old is None or _type_class(new) != _type_class(old):
            raise inequivalent(subject, name, _typed_text(new), _typed_text(old))
        if new.value() != old.value():
            raise inequivalent(subject, name, f"'{value_text(new)}'", f"'{value_text(old)}'")


def _type_class(field: Field) -> str:
    """Clients differ in the width they pick for a number, so width does not count."""
    if field.is_integer():
        return "l"
    return "d" if field.tag == "f" else field.tag


def _typed_text(field: Field | None) -> str:
    if field is None:
        return "none"
    return f"the value '{value_text(field)}' of type '{type_name(field)}'"
