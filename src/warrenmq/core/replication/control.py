"""The messages between a leader and a mirror. The mirror picks the number of each session."""

# Interpreted: msgspec's structs cannot be native classes.

from msgspec import Struct

from warrenmq.core.log.records import LogBatch


class _ReplicationItem(Struct, array_like=True, tag=True):
    pass


class Follow(_ReplicationItem, tag="Follow"):
    """A mirror asks for the log. It changes nothing in its log until it is answered."""

    placement_version: int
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


Item = Follow | Dismiss | Append | Held
ENVELOPES = list[tuple[int, int, Item]]
