"""What a browsing node asks of a queue's leader, and what it is told. From level 2."""

# Interpreted: msgspec's structs cannot be native classes.

from typing import Final

from msgspec import Struct

# A message's states. A dead one has yet to be confirmed by its dead letter exchange's queues.
READY: Final = "ready"
UNACKED: Final = "unacked"
DELAYED: Final = "delayed"
DEAD: Final = "dead"
GONE: Final = "gone"

# What messages are picked for: their states alone, their content too, or to be held as a delivery.
LOCATE: Final = "locate"
READ: Final = "read"
BORROW: Final = "borrow"


class Criteria(Struct, frozen=True, forbid_unknown_fields=True):
    """What a message must match. A field that is empty asks nothing."""

    # Part of the body, the address, a property or a header, in either case of ASCII letters.
    search: str = ""
    # NAME, or NAME=VALUE.
    header: str = ""
    routing_key: str = ""
    state: str = ""
    # Why and where it last died.
    reason: str = ""
    source: str = ""


class Search(Struct, frozen=True):
    criteria: Criteria
    limit: int = 1
    # How much of each body to send, from the start of which of its pieces.
    body_bytes: int = 0
    piece: int = 0
    # Whether to count the matches by their last death, in place of listing them.
    counts_deaths: bool = False
    after_id: int = 0
    # 0 for the last id that the queue has now.
    through_id: int = 0


class FoundMessage(Struct, array_like=True):
    id: int
    state: str
    redelivered: bool
    # How often it has been returned, where the queue counts that.
    returns: int
    # For a delayed message, when it is due. 0 for never.
    expires_at_ms: int
    address: bytes
    properties: bytes
    size: int
    body: bytes


class Found(Struct):
    """The outcome of one request, which may have covered only a part of the queue."""

    messages: list[FoundMessage]
    # Reason, source and count. Both are empty for messages that name no death.
    deaths: list[tuple[str, str, int]]
    examined: int
    # Where to go on from; 0 if the end was reached.
    last_id: int
    through_id: int


class Outcome(Struct, frozen=True):
    """What became of a message in a `Transfer`, which names the kinds and causes."""

    kind: str
    # The name of its destination, if it had one.
    queue: str = ""
    cause: str = ""


def is_sent(purpose: str, state: str) -> bool:
    """Whether the answer to a pick has the message of an id in that state."""
    return (purpose == READ and state != GONE) or (purpose == BORROW and state == READY)
