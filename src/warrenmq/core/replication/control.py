"""The messages between a leader and a mirror. The mirror picks the number of each session."""

# Interpreted: msgspec's structs cannot be native classes.

from msgspec import Struct

from warrenmq.core.log.records import LogBatch


class _ReplicationItem(Struct, array_like=True, tag=True):
    pass


class Follow(_ReplicationItem, tag="Follow"):
    """A mirror asks for the log. It changes nothing in its log until it is answered."""

    placement_version: int
    # The ids of a queue's messages. For a stream: its start, its end, and its epochs.
    held: list[int]


class Dismiss(_ReplicationItem, tag="Dismiss"):
    """From either side: the session is refused or over. The mirror may ask again."""


class Append(_ReplicationItem, tag="Append"):
    batch: LogBatch
    # How many batches the leader has written in this epoch.
    position: int
    # How many batches of this session were sent to fill in what the mirror lacked.
    refills: int
    # Whether that filling is now complete.
    whole: bool
    # Whether to fsync although the batch adds nothing persistent.
    forced: bool


class Held(_ReplicationItem, tag="Held"):
    """The mirror has everything up to an Append, fsynced where it must be."""

    position: int
    refills: int


class StreamBegin(_ReplicationItem, tag="StreamBegin"):
    """The answer to a stream's `Follow`. From level 2, as is `StreamAppend`."""

    epoch: int
    # Where the mirror's log is to end, so that it agrees with the leader's.
    position: int
    # Whether it keeps nothing, and starts there.
    is_afresh: bool
    # The leader's end. A mirror that has come so far lacks nothing that was inherited.
    whole_at: int


class StreamAppend(_ReplicationItem, tag="StreamAppend"):
    records: bytes
    committed: int
    committed_chunk_id: int
    # Retention has removed what was before.
    start: int


Item = Follow | Dismiss | Append | Held | StreamBegin | StreamAppend
ENVELOPES = list[tuple[int, int, Item]]
