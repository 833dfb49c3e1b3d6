"""What `warrenctl` and the node say to each other in a backup or a restore."""

from typing import Annotated, Final

from msgspec import Meta, Struct

# The kinds of section. Another needs no new format version.
QUEUE: Final = "queue"
DELAYED: Final = "delayed"
HISTORY: Final = "history"
STREAM: Final = "stream"
RETAINED: Final = "retained"
KINDS: Final = (QUEUE, DELAYED, HISTORY, STREAM, RETAINED)

# How many queues and partitions one call names at most. The partitions of one queue all fit.
PARTS_PER_CALL: Final = 256


class Section(Struct, frozen=True):
    """Whose messages a part of a backup holds: a queue's, one partition's or an exchange's."""

    kind: str
    vhost: str
    name: str
    partition: Annotated[int, Meta(ge=0)] = 0
    # 0 unless the queue is partitioned.
    partitions: Annotated[int, Meta(ge=0)] = 0

    @property
    def title(self) -> str:
        owner = {DELAYED: "the delayed messages of exchange", HISTORY: "the history of exchange"}
        owner[RETAINED] = "the retained messages' queue"
        return f"{owner.get(self.kind, self.kind)} '{self.name}' in vhost '{self.vhost}'"


class BackupSource(Struct):
    """A queue to copy. Its partitions have consecutive ids."""

    section: Section
    queue_id: int
    # A message moves only from a lower stage to a higher, unless dead letters go round.
    stage: int


class BackupPlan(Struct):
    definitions: bytes
    sources: list[BackupSource]
    warnings: list[str]


class RestoreTarget(Struct):
    """What a cluster has where a section is to go."""

    # Why the section cannot go there.
    problem: str = ""
    messages: int = 0
    # How many of the section's it has been given already; None if this restore is new to it.
    restored: int | None = None
    # Beyond these it drops its oldest messages.
    max_length: int | None = None
    max_length_bytes: int | None = None
