"""The messages of catalog replication."""

from msgspec import Struct, msgpack

from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.members.store import BatchOutcome, CatalogEntry


class _Message(Struct, frozen=True, tag=True):
    pass


class CatalogProgress(_Message, frozen=True, tag="Progress"):
    """Sent to every peer when a field changes, though a new version may wait a moment."""

    version: int
    can_commit: bool
    # Whether its coordinator bounds a transaction, which release 0.1.0 does not.
    takes_steps: bool = False


class Committed(_Message, frozen=True, tag="Committed"):
    entry: CatalogEntry


class Fetch(_Message, frozen=True, tag="Fetch"):
    after: int


class HistoryChunk(_Message, frozen=True, tag="HistoryChunk"):
    """A piece of the encoded `CatalogHistory` that answers a `Fetch`."""

    content: bytes
    last: bool


class CommandBatch(_Message, frozen=True, tag="Batch"):
    """One node's commands, in order. It sends the next batch only once this one is over."""

    node: str
    boot: int
    number: int
    commands: list[bytes]
    # Another coordinator may still hold this batch or an earlier one. Committing the outcome, even
    # if nothing changes, keeps that one from running it late.
    fence: bool
    # Whether the sender, told that a command is unfinished or postponed, sends it and the rest
    # again. Release 0.1.0 does not.
    in_steps: bool = False


class CommandAnswer(_Message, frozen=True, tag="Answer"):
    outcome: BatchOutcome
    # The catalog that the outcome holds for.
    version: int


class Announcement(_Message, frozen=True, tag="Announcement"):
    """A change to the sender's unstored queues. From level 2 on."""

    number: int
    # Of the sender's catalog. The receiver waits until it has that too.
    version: int
    added: list[tuple[Queue, Placement]]
    removed: list[int]
    # Whether `added` is all that the sender has.
    is_whole: bool = False


class AnnouncementApplied(_Message, frozen=True, tag="AnnouncementApplied"):
    number: int


Message = (
    CatalogProgress
    | Committed
    | Fetch
    | HistoryChunk
    | CommandBatch
    | CommandAnswer
    | Announcement
    | AnnouncementApplied
)

_DECODER: msgpack.Decoder[Message] = msgpack.Decoder(Message)


def decode(payload: bytes) -> Message:
    return _DECODER.decode(payload)


def send(peers: Peers, nodes: list[str], message: Message) -> None:
    if nodes:
        payload = msgpack.encode(message)
        for node in nodes:
            peers.send(node, Topic.CATALOG, payload)
