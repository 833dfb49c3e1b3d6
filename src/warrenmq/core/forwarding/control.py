"""The messages between a queue's proxy and its leader. The proxy picks each session's number.

A session ends with its link or its leader. The node then attaches again, reclaims what it holds,
and repeats what was not answered. Release 0.1.0 neither sends nor reads the fields with defaults
in `Attach`, `Attached`, `Detached`, `Publish`, `Settle`, `Consume` and `Consuming`.
"""

# Interpreted: msgspec's structs cannot be native classes.

from msgspec import Struct

from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.records import Binding
from warrenmq.core.forwarding.backup.records import BackupStep, Excerpt
from warrenmq.core.forwarding.browsing.records import Found, Search
from warrenmq.core.forwarding.streams.control import FromStream, ToStream
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.queues.control import ConsumerOptions, QueueStatus


class _ForwardingItem(Struct, array_like=True, tag=True):
    pass


class NumberedMessages(Struct, array_like=True):
    """The numbers that one publisher has given a batch's messages. From level 2."""

    producer: str
    # It will never again send a number below this.
    oldest: int
    numbers: list[int]


class Publish(_ForwardingItem, tag="Publish"):
    """A batch of messages, taken in as one step of the log. Its number is per boot and queue."""

    sequence: int
    # The oldest one that the sender still waits for.
    oldest: int
    # Whether any of it may have been in a queue before. Two later fields say which, and why.
    resent: bool
    message_batch: MessageBatch
    # The epoch of the leader that it was first sent to.
    first_epoch: int = 0
    # The positions of dead letters and delayed messages that may have been sent on before.
    repeats: list[int] | None = None
    # Whatever the overflow mode, what exceeds a length limit is refused and nothing else happens.
    only_if_room: bool = False
    # If the publisher itself may repeat them, through another node.
    numbered: NumberedMessages | None = None


class Settle(_ForwardingItem, tag="Settle"):
    outcome: int
    ids: list[int]
    # From 1 in each claim.
    number: int = 0
    # The content of a table, for the messages' later deliveries and dead letters. From level 2.
    headers: bytes = b""


class Consume(_ForwardingItem, tag="Consume"):
    consumer: int
    options: ConsumerOptions
    # In a `Reclaim`: the rank that it was given, and the last id that it was delivered.
    rank: int = 0
    served_id: int = 0


class Reclaim(Struct, array_like=True):
    claim_id: int
    # The deliveries that the node has, and has not settled.
    held: list[int]
    # Those that it does not know to be committed.
    settlements: list[Settle]
    consumers: list[Consume]
    # Those in `held` that no client has seen. See `Pick`.
    borrowed: list[int] = []


class Attach(_ForwardingItem, tag="Attach"):
    boot: int
    epoch: int
    reclaim: Reclaim | None = None


class Credit(_ForwardingItem, tag="Credit"):
    """A consumer's limits, as totals since it was attached."""

    consumer: int
    limit: int
    weight_limit: int
    # The leader says when it has messages for this consumer.
    on_demand: bool
    # What is not used at once goes back.
    loan: bool


class Revoke(_ForwardingItem, tag="Revoke"):
    consumer: int


class Cancel(_ForwardingItem, tag="Cancel"):
    consumer: int


class Inspect(_ForwardingItem, tag="Inspect"):
    request: int
    renew: bool
    # With either, the leader goes on to delete the queue if its answer shows that to be so.
    delete_if_empty: bool = False
    delete_if_unused: bool = False
    # Who asked for that.
    actor: Actor | None = None


class GetRequest(_ForwardingItem, tag="Get"):
    request: int


class Purge(_ForwardingItem, tag="Purge"):
    request: int


class Sync(_ForwardingItem, tag="Sync"):
    request: int


class ReplayHistory(_ForwardingItem, tag="ReplayHistory"):
    """Asks an exchange's history queue to copy its messages along a new binding. From level 2."""

    request: int
    binding: Binding


class Browse(_ForwardingItem, tag="Browse"):
    """From level 2, as is `Pick`."""

    request: int
    search: Search


class Pick(_ForwardingItem, tag="Pick"):
    request: int
    ids: list[int]
    # LOCATE, READ or BORROW.
    purpose: str


class AwaitIdleness(_ForwardingItem, tag="AwaitIdleness"):
    """Answered with a count of 1 if the queue is idle: see `IdlenessWatch`. From level 2."""

    request: int
    # The answer waits for a while, for as long as it would be this.
    was_idle: bool


class Backup(_ForwardingItem, tag="Backup"):
    """From level 2."""

    request: int
    step: BackupStep


class Attached(_ForwardingItem, tag="Attached"):
    # The one that was reclaimed, or else a new one, and what the node held is no longer its own.
    claim_id: int = 0


class Settled(_ForwardingItem, tag="Settled"):
    """Settlements up to this number are committed. Only for a node that has a claim."""

    number: int


class Detached(_ForwardingItem, tag="Detached"):
    """The receiver does not lead the queue, or no longer."""

    # Why the queue is suspended there, if it is.
    suspension: str = ""


class Confirm(_ForwardingItem, tag="Confirm"):
    sequence: int
    refused: list[int]


class Deliver(_ForwardingItem, tag="Deliver"):
    # See `NodeDeliveries`.
    runs: list[int]
    message_batch: MessageBatch


class Consuming(_ForwardingItem, tag="Consuming"):
    consumer: int
    accepted: bool
    rank: int = 0


class Wanted(_ForwardingItem, tag="Wanted"):
    consumer: int


class LoanOver(_ForwardingItem, tag="LoanOver"):
    consumer: int


class Revoked(_ForwardingItem, tag="Revoked"):
    """No delivery on the revoked credit follows."""

    consumer: int


class Cancelled(_ForwardingItem, tag="Cancelled"):
    consumer: int


class Answer(_ForwardingItem, tag="Answer"):
    request: int
    count: int = 0
    status: QueueStatus | None = None
    delivery: Deliver | None = None


class Browsed(_ForwardingItem, tag="Browsed"):
    request: int
    found: Found


class Picks(_ForwardingItem, tag="Picks"):
    """For the first few ids of a `Pick`; for none if the leader cannot commit, and so not lend."""

    request: int
    states: list[str]
    # Those for which `is_sent` holds.
    message_batch: MessageBatch


class BackupAnswer(_ForwardingItem, tag="BackupAnswer"):
    request: int
    # Each step says what these are.
    number: int
    excerpt: Excerpt | None


Request = (
    Inspect | GetRequest | Purge | Sync | ReplayHistory | Browse | Pick | Backup | AwaitIdleness
)
ToLeader = Attach | Publish | Settle | Consume | Credit | Revoke | Cancel | Request
ConsumerNews = Consuming | Wanted | LoanOver | Revoked | Cancelled
Reply = Answer | Browsed | Picks | BackupAnswer
FromLeader = Attached | Detached | Settled | Confirm | Deliver | Reply | ConsumerNews
TO_LEADER = list[tuple[int, int, ToLeader | ToStream]]
FROM_LEADER = list[tuple[int, int, FromLeader | FromStream]]
