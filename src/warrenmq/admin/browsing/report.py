"""What became of the messages that were to be moved, copied or deleted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

from msgspec import Struct

from warrenmq.admin.audit import current_actor
from warrenmq.core.broker.events.audit import audit
from warrenmq.core.forwarding.browsing import records, transfer
from warrenmq.core.forwarding.browsing.records import Outcome
from warrenmq.core.forwarding.browsing.transfer import IN_DOUBT, SKIPPED

# More causes, besides those in `transfer`.
NO_DEATH: Final = "no_death"
UNCHECKED_LIMIT: Final = "unchecked_limit"
UNANSWERED: Final = "unanswered"
OUT_OF_TIME: Final = "out_of_time"
SOURCE_DOWN: Final = "source_down"

_IDS_LISTED: Final = 1_000
# Only a call that goes on regardless of how many there are can have more.
_GROUPS_LISTED: Final = 1_250
_KINDS: Final = (transfer.MOVED, transfer.COPIED, transfer.DELETED, SKIPPED, IN_DOUBT)
# By kind and cause. Each follows a number of messages.
_TEXTS: Final = {
    (transfer.MOVED, ""): "moved to {}",
    (transfer.COPIED, ""): "copied to {}",
    (transfer.DELETED, ""): "deleted",
    (SKIPPED, records.GONE): "no longer in this queue",
    (SKIPPED, records.UNACKED): "left here: held by a consumer",
    (SKIPPED, records.DEAD): "left here: on the way to the dead letter exchange",
    (SKIPPED, records.DELAYED): "left here: due, and perhaps sent on already",
    (SKIPPED, NO_DEATH): "left here: no x-death header names a queue to go back to",
    (SKIPPED, OUT_OF_TIME): "left here, as the time for one call ran out",
    (SKIPPED, SOURCE_DOWN): "left here: this queue is down, or cannot be changed now",
    (SKIPPED, transfer.FULL): "left here: refused by {}, which is full",
    (SKIPPED, transfer.MISSING): "left here: {} does not exist",
    (SKIPPED, transfer.DESTINATION_DOWN): "left here: {} is down",
    (SKIPPED, UNCHECKED_LIMIT): (
        "left here: {} has a length limit, which is safe only once every node is upgraded"
    ),
    (IN_DOUBT, transfer.DESTINATION_DOWN): "left here, and perhaps also in {}, which went down",
    (IN_DOUBT, transfer.NOT_REMOVED): "moved to {}, and perhaps also still here",
    (IN_DOUBT, UNANSWERED): "still under way, as a queue does not answer: look again later",
}
_NOT_DELETED: Final = "perhaps not deleted, as this queue was out of reach: look again"


class OutcomeGroup(Struct):
    outcome: str
    # Their destination, if they had one.
    queue: str | None
    text: str
    messages: int
    # The first of them.
    ids: list[str]


class TransferReport(Struct):
    moved: int = 0
    copied: int = 0
    deleted: int = 0
    skipped: int = 0
    in_doubt: int = 0
    # What became of the last one that did not go, or why the work ended early.
    reason: str = ""
    outcomes: list[OutcomeGroup] = []
    # Why some messages were not even looked at.
    problems: list[str] = []
    # Where to go on, if the time for one call ran out.
    next: str | None = None


class Tally:
    """Builds a report, in which messages with the same outcome are one group."""

    def __init__(self) -> None:
        self.report = TransferReport()
        self._groups: dict[Outcome, OutcomeGroup] = {}
        self._ids_listed = 0
        # Puts an outcome into the words of the report's `reason`.
        self.reason_of: Callable[[Outcome], str] = text_of

    def add(self, outcome: Outcome, message: str = "") -> None:
        report, group = self.report, self._groups.get(outcome)
        if group is None:
            group = OutcomeGroup(outcome.kind, outcome.queue or None, text_of(outcome), 0, [])
            if len(self._groups) < _GROUPS_LISTED:
                self._groups[outcome] = group
                report.outcomes.append(group)
        group.messages += 1
        if message and self._ids_listed < _IDS_LISTED:
            self._ids_listed += 1
            group.ids.append(message)
        setattr(report, outcome.kind, getattr(report, outcome.kind) + 1)
        if outcome.cause:
            report.reason = self.reason_of(outcome)

    def note(self, problem: str) -> None:
        self.report.reason = problem
        if problem not in self.report.problems:
            self.report.problems.append(problem)


@contextmanager
def audited_tally(key: str, **subject: str) -> Iterator[Tally]:
    """However the block ends, the audit log gets a line with what has been done by then."""
    tally = Tally()
    fields: dict[str, object] = dict(subject)
    try:
        yield tally
    except BaseException as error:
        fields["failed"] = type(error).__name__
        raise
    finally:
        counts = {kind: count for kind in _KINDS if (count := getattr(tally.report, kind))}
        audit(key, current_actor.get(), fields | counts)


def text_of(outcome: Outcome) -> str:
    if outcome.cause == transfer.NOT_REMOVED and not outcome.queue:
        return _NOT_DELETED
    return _TEXTS[outcome.kind, outcome.cause].format(f"queue '{outcome.queue}'")
