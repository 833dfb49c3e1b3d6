"""The log's records of deliveries, by which the next leader avoids repeating them.

Like the other log records, these are MessagePack arrays: a new field goes last, with a default.
"""

# Interpreted: msgspec's structs cannot be native classes.

from msgspec import Struct


class Recipient(Struct, array_like=True, frozen=True):
    """A node that may hold deliveries. It gets none before this is committed."""

    boot: int
    # Names the span over which the node's deliveries stay its own. 0 if it cannot reclaim them.
    claim_id: int
    # The number of its last requeue, which must not count twice.
    requeued_through: int


class DeliveryMarks(Struct, array_like=True, frozen=True):
    """The high-water marks of delivery, and the recipients. Small, so it is replaced whole."""

    # The last epoch whose leader kept this state. Release 0.1.0 keeps none.
    epoch: int = 0
    recipients: dict[str, Recipient] = {}
    # By priority, the id beyond which nothing has been delivered.
    delivered_through: dict[int, int] = {}
    # By priority, the id up to which a node that is gone may have been given any message.
    doubtful_through: dict[int, int] = {}
    # Nothing is known of the deliveries up to this id.
    unknown_through: int = 0
    # The leader of this epoch may have lacked what an earlier one had delivered or sent on.
    gap_epoch: int = 0
    # No delayed message that is due after this time has been sent on.
    fired_through_ms: int = 0


class DeliveryChanges(Struct, array_like=True):
    marks: DeliveryMarks | None
    # Ids whose next deliveries are `redelivered`.
    redelivered: list[int]
    # By reason, the ids that became dead letters. They stay in the log until they are sent on.
    dead: dict[str, list[int]]
    # False if marks have only moved ahead, which is of no use after a restart.
    is_lasting: bool = True
    # By id, all the headers that consumers have added to a message, as the content of a table.
    headers: dict[int, bytes] | None = None
