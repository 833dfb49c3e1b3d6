"""What a node and a queue's leader say to each other. The node picks each session's number.

A session ends with its link or its leader. The leader then requeues what the node held, and the
node attaches again and repeats what was not answered.
"""

from msgspec import Struct

from warrenmq.log.parcel import Parcel
from warrenmq.queues.control import ConsumerOptions, QueueStatus


class _Item(Struct, array_like=True, tag=True):
    pass


class Attach(_Item):
    boot: int
    epoch: int


class Publish(_Item):
    """Shipments are numbered per boot and queue, and each is taken in as one step of the log."""

    shipment: int
    # The oldest one that the sender still waits for.
    oldest: int
    resent: bool
    parcel: Parcel


class Settle(_Item):
    outcome: int
    ids: list[int]


class Consume(_Item):
    consumer: int
    options: ConsumerOptions


class Credit(_Item):
    """Totals since the consumer was attached."""

    consumer: int
    limit: int
    weight_limit: int
    # The leader says when it has messages for this consumer.
    on_demand: bool
    # What is not used at once goes back.
    loan: bool


class Revoke(_Item):
    consumer: int


class Cancel(_Item):
    consumer: int


class Inspect(_Item):
    request: int
    renew: bool


class Get(_Item):
    request: int


class Purge(_Item):
    request: int


class Sync(_Item):
    request: int


class Attached(_Item):
    pass


class Detached(_Item):
    """The receiver does not lead the queue, or no longer."""


class Confirm(_Item):
    shipment: int
    refused: list[int]


class Deliver(_Item):
    # See `queues.holder`.
    runs: list[int]
    parcel: Parcel


class Consuming(_Item):
    consumer: int
    accepted: bool


class Wanted(_Item):
    consumer: int


class LoanOver(_Item):
    consumer: int


class Revoked(_Item):
    """No delivery on the revoked credit follows."""

    consumer: int


class Cancelled(_Item):
    consumer: int


class Answer(_Item):
    request: int
    count: int = 0
    status: QueueStatus | None = None
    delivery: Deliver | None = None


Request = Inspect | Get | Purge | Sync
ToLeader = Attach | Publish | Settle | Consume | Credit | Revoke | Cancel | Request
ConsumerNews = Consuming | Wanted | LoanOver | Revoked | Cancelled
FromLeader = Attached | Detached | Confirm | Deliver | Answer | ConsumerNews
TO_LEADER = list[tuple[int, int, ToLeader]]
FROM_LEADER = list[tuple[int, int, FromLeader]]
