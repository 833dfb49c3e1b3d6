"""Moves, copies or deletes one batch of a queue's messages, and tells what became of each.

A message that is to leave is first borrowed. The node then holds it as it would a delivery, so no
consumer gets it meanwhile, and the next leader honours its settlement. It is acknowledged only once
its destination has confirmed it, and otherwise returns to its place with no mark and no count.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.browsing.records import BORROW, GONE, LOCATE, READ, Outcome
from warrenmq.core.forwarding.proxy.consuming import ACK, Receipt
from warrenmq.core.forwarding.proxy.handle import Picked
from warrenmq.core.forwarding.proxy.publishing import PublishBatch, Publisher
from warrenmq.core.forwarding.proxy.queue_proxy import QueueProxy
from warrenmq.core.message.message import Message
from warrenmq.core.queues.rules import RELEASE

MOVED: Final = "moved"
COPIED: Final = "copied"
DELETED: Final = "deleted"
SKIPPED: Final = "skipped"
# It is in at least one of the two queues. One that was to be deleted may still be there.
IN_DOUBT: Final = "in_doubt"

# The causes of the last two, besides a message's state.
FULL: Final = "full"
MISSING: Final = "missing"
DESTINATION_DOWN: Final = "destination_down"
NOT_REMOVED: Final = "not_removed"


@final
@dataclass(eq=False)
class Destination:
    """A queue or one partition, and the message as it is to be there."""

    proxy: QueueProxy
    message: Message


@final
class Transfer(Publisher):
    """Once begun it runs to its end, whether or not anybody still waits for that."""

    def __init__(
        self,
        catalog: Catalog,
        source: QueueProxy,
        goal: str,
        destination_of: Callable[[Message], Destination | Outcome],
        done: Callable[[BrokerError | None], None],
        only_if_room: bool = True,
    ) -> None:
        """`goal` is MOVED, COPIED or DELETED. After an error, nothing has been done."""
        self._catalog = catalog
        self._source = source
        self._goal = goal
        self._destination_of = destination_of
        self._done = done
        self._only_if_room = only_if_room
        # By id, for the first few of those given. The caller goes on with the rest.
        self.outcomes: dict[int, Outcome] = {}
        self._receipts: dict[int, Receipt] = {}
        self._unconfirmed: dict[int, QueueProxy] = {}
        self._batches: dict[QueueProxy, PublishBatch] = {}
        self._removed: list[int] = []

    def start(self, ids: list[int]) -> None:
        self._source.pick(ids, READ if self._goal == COPIED else BORROW, self.carry)

    def carry(self, picked: list[Picked] | BrokerError) -> None:
        """Go on with messages that have been read, or borrowed."""
        if isinstance(picked, BrokerError):
            self._done(picked)
            return
        by_target: dict[QueueProxy, dict[int, Message]] = {}
        for each in picked:
            if each.receipt is not None:
                self._receipts[each.id] = each.receipt
            if each.message is None:
                self._conclude(each.id, Outcome(SKIPPED, "", each.state))
                continue
            destination = self._destination_of(each.message)
            if isinstance(destination, Outcome):
                self._conclude(each.id, destination)
            else:
                self._unconfirmed[each.id] = destination.proxy
                by_target.setdefault(destination.proxy, {})[each.id] = destination.message
        for target, messages in by_target.items():
            self._batches[target] = target.publish_batch(messages, self, self._only_if_room)
        if not by_target:
            self._commit()

    def confirm(self, tag: i64, accepted: bool) -> None:
        target = self._unconfirmed.pop(tag)
        name = target.queue.name
        if target.queue.id not in self._catalog.placements:
            # A queue that was deleted meanwhile confirms too.
            outcome = Outcome(SKIPPED, name, MISSING)
        elif accepted:
            outcome = Outcome(self._goal, name)
        elif target.is_unavailable():
            was_sent = self._batches[target].first_epoch != 0
            outcome = Outcome(IN_DOUBT if was_sent else SKIPPED, name, DESTINATION_DOWN)
        else:
            outcome = Outcome(SKIPPED, name, FULL)
        self._conclude(tag, outcome)
        if not self._unconfirmed:
            self._commit()

    def _conclude(self, message_id: int, outcome: Outcome) -> None:
        self.outcomes[message_id] = outcome
        receipt = self._receipts.pop(message_id, None)
        if receipt is not None and outcome.kind == self._goal:
            receipt.settle(ACK)
            self._removed.append(message_id)
        elif receipt is not None:
            receipt.settle(RELEASE)

    def _commit(self) -> None:
        if self._goal == COPIED:
            self._done(None)
        else:
            self._source.sync(self._committed)

    def _committed(self, error: BrokerError | None) -> None:
        if not self._removed:
            self._done(None)
        elif error is None:
            # A leader that gave this node up meanwhile has passed over its acknowledgements.
            self._source.pick(self._removed, LOCATE, self._located)
        else:
            self._located(error)

    def _located(self, picked: list[Picked] | BrokerError) -> None:
        doubtful = self._removed
        if not isinstance(picked, BrokerError):
            doubtful = [each.id for each in picked if each.state != GONE]
        elif self._source.queue.id not in self._catalog.placements:
            doubtful = []
        for message_id in doubtful:
            queue = self.outcomes[message_id].queue
            self.outcomes[message_id] = Outcome(IN_DOUBT, queue, NOT_REMOVED)
        self._done(None)
