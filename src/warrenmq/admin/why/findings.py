"""A finding, and the words that findings share."""

from collections.abc import Sequence
from typing import Final, Literal

from msgspec import Struct

from warrenmq.admin.why.holders import Holder

# "stopped": messages do not get in, or do not get out. "note": it may well be as intended.
Severity = Literal["stopped", "warning", "note"]
SEVERITIES: Final[tuple[Severity, ...]] = ("stopped", "warning", "note")

_UNITS: Final = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))
_NAMED_MAX: Final = 5


class Finding(Struct, frozen=True):
    # For scripts. The rest is for people, and may be reworded.
    cause: str
    severity: Severity
    title: str
    detail: str
    advice: str


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("cy") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def duration(milliseconds: int) -> str:
    for unit, seconds in _UNITS:
        # "1 h" could be nearly two.
        if milliseconds >= seconds * (1_000 if unit == "s" else 2_000):
            return f"{milliseconds // 1000 // seconds} {unit}"
    return "under 1 s"


def listed(names: Sequence[str]) -> str:
    if len(names) > _NAMED_MAX:
        return f"{', '.join(names[:_NAMED_MAX])} and {len(names) - _NAMED_MAX} more"
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def who(holder: Holder) -> str:
    """Such as "consumer 'c1' of client 'billing' (user 'app', channel ...)"."""
    if holder.channel is None:
        return "another user's client"
    client = f"client '{holder.client}'" if holder.client else "a client"
    client += f" (user '{holder.user}', channel {holder.channel})"
    if holder.consumer_tag is None:
        return client
    return f"consumer '{holder.consumer_tag}' of {client}"


def holds(holder: Holder) -> str:
    """A sentence on what it holds, and for how long."""
    name, age_ms = who(holder), holder.oldest_delivery_ms
    text = f"{name[0].upper()}{name[1:]} holds "
    text += counted(holder.unacknowledged, "unacknowledged message")
    if holder.state == "fetched":
        text += " from basic.get"
    elif holder.state == "cancelled":
        text += " from a consumer that was cancelled"
    if age_ms is not None:
        text += f"; its oldest delivery is {duration(age_ms)} old"
    if holder.has_uncommitted:
        text += "; its acknowledgements wait in a transaction that it has not committed"
    return f"{text}."
