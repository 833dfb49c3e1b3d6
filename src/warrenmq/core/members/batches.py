"""Fills one transaction: commands until it is full, and a step of unfinished deletions."""

import logging
from typing import Final

from warrenmq.core.catalog.commands.deletions import clear_bindings, remove_vhost
from warrenmq.core.catalog.draft import STEP_WEIGHT, Author, Command, Draft, decode_command
from warrenmq.core.catalog.errors import PostponedError, UnfinishedError
from warrenmq.core.errors import BrokerError
from warrenmq.core.members.messages import CommandBatch
from warrenmq.core.members.placing import forget_node
from warrenmq.core.members.store import BatchOutcome, CommandFailure

# A refusal is committed too, and may quote whatever the user sent.
_REFUSAL_LENGTH_MAX: Final = 1_000

log = logging.getLogger(__name__)


class ContinueDeletions(Command, frozen=True, tag="ContinueDeletions"):
    """One step of what `Deletion` records have left to do."""

    def apply(self, draft: Draft) -> None:
        catalog = draft.catalog
        # A vhost can take minutes, and declarations may be waiting for the others.
        for deletion in sorted(catalog.deletions, key=lambda each: each.kind == "vhost"):
            if not draft.has_room():
                return
            if deletion.kind == "vhost":
                remove_vhost(draft, catalog.vhosts[deletion.vhost])
            elif deletion.kind == "node":
                forget_node(draft, deletion.name)
            else:
                clear_bindings(draft, [deletion])


def run_batches(
    draft: Draft, waiting: list[CommandBatch], coordinator: Author
) -> tuple[list[CommandBatch], list[BatchOutcome]]:
    """The first of the batches, as many as there was room for, and what came of each."""
    is_deleting = bool(draft.catalog.deletions)
    outcomes: list[BatchOutcome] = []
    read = 0
    for batch in waiting:
        if draft.weight >= STEP_WEIGHT or read >= STEP_WEIGHT:
            break
        outcomes.append(_run(draft, batch))
        read += sum(map(len, batch.commands))
    error = draft.run(ContinueDeletions(), True, coordinator) if is_deleting else None
    if error is not None and not isinstance(error, PostponedError):
        log.warning("a deletion is put off: %s", error)
    return waiting[: len(outcomes)], outcomes


def _run(draft: Draft, batch: CommandBatch) -> BatchOutcome:
    failures = []
    for index, encoded in enumerate(batch.commands):
        error: BrokerError | None
        try:
            if batch.in_steps and draft.weight >= STEP_WEIGHT:
                raise PostponedError
            author = Author(batch.node, batch.boot, batch.number, index)
            error = draft.run(decode_command(encoded), batch.in_steps, author)
        except BrokerError as not_run:
            error = not_run
        except Exception as cause:
            # One command's bug must not hold up those that share its transaction.
            log.exception("a change from %s failed unexpectedly", batch.node)
            error = BrokerError(f"internal error: {cause!r}")
        if error is not None:
            # It may quote bytes that are not UTF-8, which MessagePack would not take.
            text = str(error).encode(errors="replace")[:_REFUSAL_LENGTH_MAX].decode(errors="ignore")
            failures.append(CommandFailure(index, error.kind, text))
        # The sender knows that this stands for all that follow, too.
        if batch.in_steps and isinstance(error, PostponedError | UnfinishedError):
            break
    return BatchOutcome(batch.node, batch.boot, batch.number, failures)
