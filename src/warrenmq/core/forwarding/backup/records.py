"""What a backup or a restore asks of a queue's leader, and what it is told. From level 2."""

# Interpreted: msgspec's structs cannot be native classes.

from typing import Final

from msgspec import Struct

from warrenmq.core.log.message_batch import MessageBatch

# A snapshot that is neither read nor renewed for this long ends, and frees what it has pinned.
LEASE_MS: Final = 20_000
# In place of a snapshot's number.
EMPTY: Final = 0
# In place of a count: the queue's mark is not of the backup in question.
UNMARKED: Final = -1


class _Step(Struct, array_like=True, tag=True):
    pass


class TakeSnapshot(_Step, tag="TakeSnapshot"):
    """Answered with the snapshot's number, or EMPTY."""


class RenewSnapshot(_Step, tag="RenewSnapshot"):
    snapshot: int


class ReadSnapshot(_Step, tag="ReadSnapshot"):
    """Answered with an excerpt, or with none if the snapshot is lost."""

    snapshot: int
    # From 0. A read that is repeated or passed over loses the snapshot, and never a message.
    number: int


class ReadMark(_Step, tag="ReadMark"):
    """Answered with how many of this backup's messages the queue has been given, or UNMARKED."""

    backup: int


class SetMark(_Step, tag="SetMark"):
    """From now on the queue takes this backup's messages, from the first on."""

    backup: int


class LoadMessages(_Step, tag="LoadMessages"):
    """They are added only if the mark stands at `position`. Answered as `ReadMark` is."""

    backup: int
    position: int
    message_batch: MessageBatch
    # By place in the batch, for those that are to be `redelivered`: how often each was returned.
    returns: dict[int, int]


class Excerpt(Struct, array_like=True):
    """The next of a snapshot: messages, or else a further piece of the last one's body."""

    # An encoded list of `SavedMessage`, if `count` is not 0.
    data: bytes
    count: int
    is_last: bool


BackupStep = TakeSnapshot | RenewSnapshot | ReadSnapshot | ReadMark | SetMark | LoadMessages
