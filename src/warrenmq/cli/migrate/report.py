"""What `warrenmq migrate` prints: the plan, its progress and how it ended."""

import time
from typing import Final

import click
from rich import progress
from rich.console import Console
from rich.table import Column
from rich.text import Text

from warrenmq.cli.migrate.printing import print_added, print_line, print_remarks, print_section
from warrenmq.core.catalog.wording import queue_name
from warrenmq.migration.plan import MigrationPlan, counted
from warrenmq.migration.run import MigrationOutcome
from warrenmq.migration.source import SourceQueue
from warrenmq.server.logs import printable

# Where no bar can be drawn, as in a log, a line is written this often.
_LINE_SECONDS: Final = 10.0


class MigrationReport:
    def __init__(self, dry_run: bool) -> None:
        self._dry_run = dry_run
        self._moved = 0
        self._total = 0
        self._started = self._last_line = time.monotonic()
        self._console = Console(stderr=True)
        name = Column(width=24, no_wrap=True)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=name),
            progress.BarColumn(bar_width=None),
            progress.TextColumn("{task.completed:,}/{task.total:,}"),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=0)

    def planned(self, source: str, target: str, plan: MigrationPlan) -> None:
        print_line(f"From {source}")
        print_line(f"To   {target}")
        added = plan.imported.added
        print_added("Definitions to copy:" if added else "No definitions to copy.", added)
        print_section(
            f"{counted(plan.messages)} to move:" if plan.messages else "No messages to move.",
            [f"{count:>11,}  {queue_name(*queue.key)}" for queue, count in plan.moves if count],
        )
        print_remarks("Cannot be carried over:", plan.left)
        print_remarks("Notes:", plan.notes)
        click.echo()
        self._total = plan.messages
        self._started = self._last_line = time.monotonic()

    def handed_over(self, link: str) -> None:
        print_line(f"Handed over {link}.")

    def moving(self, queue: SourceQueue) -> None:
        self._bar.update(self._task, description=printable(queue.name), total=self._total)
        if self._console.is_interactive:
            self._bar.start()

    def moved(self, count: int) -> None:
        self._moved += count
        self._total = max(self._total, self._moved)
        self._bar.update(self._task, completed=self._moved, total=self._total)
        if not self._console.is_interactive and time.monotonic() > self._last_line + _LINE_SECONDS:
            self._last_line = time.monotonic()
            self._print_status(f"{self._moved:,} of {self._total:,} moved")

    def waiting(self, reason: str) -> None:
        self._print_status(f"Waiting for the target: {reason}")

    def stopping(self) -> None:
        self._print_status(
            "Stopping once the messages under way are confirmed. Ctrl-C again stops now."
        )

    def counting(self) -> None:
        self._bar.update(self._task, description="counting what is left")

    def failed(self) -> None:
        self._end_bar()
        if self._moved:
            print_line(f"Moved {counted(self._moved)} before the error. It is safe to run again.")

    def ended(self, outcome: MigrationOutcome) -> None:
        self._end_bar()
        if self._dry_run:
            print_line("This was a dry run: nothing has changed.")
            return
        print_line(f"Moved {counted(self._moved)} in {time.monotonic() - self._started:.1f} s.")
        if outcome.is_interrupted:
            print_line("Interrupted. Run the same command again for the rest.")
        elif outcome.left:
            print_remarks("Left on the source:", outcome.left)
        else:
            print_line("Everything is carried over, and the source's queues are empty.")

    def _end_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _print_status(self, line: str) -> None:
        self._console.print(Text(printable(line)), soft_wrap=True)
