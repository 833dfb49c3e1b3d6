"""What `warrenmq migrate --follow` prints: who still uses the old side, and when nobody does."""

import time
from collections.abc import Sequence
from typing import Final

from warrenmq.admin.migration.format import DefinitionsResult
from warrenmq.cli.migrate.printing import print_added, print_line, print_remarks, print_section
from warrenmq.migration.live.run import FollowStatus
from warrenmq.migration.plan import counted
from warrenmq.migration.run import MigrationOutcome

SAFE: Final = "It is safe to finish: the old side has no clients and no messages. Press Ctrl-C."
# Figures that keep changing are shown this often, and anything else as soon as it changes.
_FIGURES_SECONDS: Final = 10.0
# Of each kind, in one status.
_LINES_MAX: Final = 20


class FollowReport:
    def __init__(self, vhost: str) -> None:
        self._vhost = vhost
        self._status: FollowStatus | None = None
        self._shown: FollowStatus | None = None
        self._shown_at = 0.0
        self._reasons: set[str] = set()

    def following(self, old: str, new: str, copied: DefinitionsResult) -> None:
        print_line(f"Old side: {old}")
        print_line(f"New side: {new}")
        self.copied(copied)
        print_section(
            f"Following vhost '{self._vhost}'. Clients may now move over, in any order.", []
        )

    def copied(self, copied: DefinitionsResult) -> None:
        if copied.added:
            print_added("Copied:", copied.added)
        print_remarks("Notes:", copied.notes)

    def handed_over(self, link: str) -> None:
        print_line(f"Handed over {link}.")

    def looked(self, status: FollowStatus) -> None:
        self._status, shown = status, self._shown
        is_news = shown is None or _gist(shown) != _gist(status) or bool(self._reasons)
        if is_news or (shown != status and time.monotonic() > self._shown_at + _FIGURES_SECONDS):
            self._show(status)

    def waiting(self, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.add(reason)
            print_line(f"Waiting: {reason}")

    def stopping(self) -> None:
        print_line("Stopping once the messages under way are confirmed. Ctrl-C again stops now.")

    def failed(self) -> None:
        if self._status is not None:
            print_line("Nothing is lost. It is safe to run again.")

    def ended(self, outcome: MigrationOutcome) -> None:
        if outcome.is_interrupted:
            if self._status is not None and self._status != self._shown:
                self._show(self._status)
            print_section(
                "Stopped, but not finished.",
                ["Messages wait where they are published until the command runs again."],
            )
            return
        totals = "" if self._status is None else f" {_totals(self._status)}"
        print_section(f"Finished.{totals}", [])
        print_remarks("Not carried over:", outcome.left)

    def _show(self, status: FollowStatus) -> None:
        self._shown, self._shown_at = status, time.monotonic()
        self._reasons.clear()
        use = status.use
        print_section(f"{time.strftime('%H:%M:%S')} {_totals(status)}", [])
        listings: dict[str, Sequence[tuple[str, int | None]]] = {
            "Still connected to the old side:": sorted(use.clients.items()),
            "Consumers there:": [(f"queue '{n}'", count) for n, count in use.consumers.items()],
            "Messages there:": [(f"queue '{n}'", count) for n, count in use.messages.items()],
        }
        for heading, entries in listings.items():
            _list(heading, [f"{'?' if n is None else f'{n:,}':>9}  {name}" for name, n in entries])
        for heading, remarks in (("Delayed there:", use.delayed), ("Problems:", status.problems)):
            _list(heading, [f"  {each.subject}: {each.reason}" for each in remarks])
        if status.is_safe:
            print_line(SAFE)


def _totals(status: FollowStatus) -> str:
    return f"Carried {counted(status.forward)} to the new side, and {status.backward:,} to the old."


def _gist(status: FollowStatus) -> object:
    use = status.use
    return set(use.clients), set(use.consumers), status.problems, status.is_safe


def _list(heading: str, lines: list[str]) -> None:
    more = [f"  and {len(lines) - _LINES_MAX:,} more"] if len(lines) > _LINES_MAX else []
    for line in [heading, *lines[:_LINES_MAX], *more] if lines else []:
        print_line(line)
