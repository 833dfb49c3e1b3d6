"""What `warrenmq migrate` and the node that it moves into say to each other."""

from typing import Annotated, Final

from msgspec import Meta, Struct

# Enough to share an fsync widely, and little enough not to stall the node that takes them.
BATCH_MAX_MESSAGES: Final = 500
# Besides one message of any size that the node allows.
BATCH_MAX_BYTES: Final = 4 * 1024 * 1024


class Remark(Struct, frozen=True):
    subject: str
    reason: str


class DefinitionsResult(Struct):
    """What becomes of a set of definitions."""

    # By section, how many entries are new.
    added: dict[str, int] = {}
    left_out: list[Remark] = []
    notes: list[Remark] = []
    # As vhost and name, those that are as the definitions describe them.
    queues: list[tuple[str, str]] = []
    # Those in which the user may not publish.
    closed_vhosts: list[str] = []


class MigratedMessage(Struct, array_like=True, gc=False):
    """A message, as a consumer got it."""

    exchange: str
    routing_key: bytes
    # The content header from its property flags on.
    properties: bytes
    body: bytes


class MigratedBatch(Struct):
    queue: str
    messages: Annotated[list[MigratedMessage], Meta(max_length=BATCH_MAX_MESSAGES)] = []
    # For a stream: the name under which it remembers how far it is copied, and each message's
    # offset on the source.
    publisher: Annotated[str, Meta(max_length=64)] = ""
    offsets: list[Annotated[int, Meta(ge=0, le=1 << 61)]] = []


class BatchResult(Struct):
    # The queue has confirmed this many of the batch's first messages.
    accepted: int
    # Why it did not take the next one.
    reason: str = ""
    # How many more to offer at most, if it has a length limit.
    room: int | None = None
    # The last of the source's offsets that a stream had before this batch.
    copied_to: int | None = None
