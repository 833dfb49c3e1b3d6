"""This build of WarrenMQ beside another, in alternating runs, so that both meet the same noise."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Final, NoReturn

import click

from benchmarks import page
from benchmarks.command import Attempts, paragraphs

ROUNDS: Final = 5
# Repeated readings of one process agree far better than two processes of the same build do.
_SAME_WITHIN: Final = 0.03
_ROUNDS_TO_JUDGE: Final = 3


@dataclass(frozen=True)
class Build:
    python: str
    title: str


def _find_build(context: click.Context, option: click.Parameter, path: Path | None) -> Build | None:
    if path is None:
        return None
    # Not resolved, since a virtual environment's python is a link that leads out of it.
    python = str((path / "bin" / "python" if path.is_dir() else path).absolute())
    command = [python, "-I", "-m", "warrenmq", "--version"]
    try:
        answer = subprocess.run(command, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise click.BadParameter(f"{python} is not a Python with WarrenMQ installed") from None
    return Build(python, answer.stdout.decode().strip())


against_option = click.option(
    "--against",
    type=click.Path(exists=True, path_type=Path),
    callback=_find_build,
    metavar="PATH",
    help="Compare with the WarrenMQ of this virtual environment or Python, and write nothing.",
)


@dataclass
class Pairs:
    """One row's figures: in each round, ours and the other build's."""

    title: str
    unit: str
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)

    def add_round(self, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
        """They take turns at going first, since a run may pay for what the one before it wrote."""
        if len(self.ours) % 2:
            their_figure, our_figure = theirs(), ours()
        else:
            our_figure, their_figure = ours(), theirs()
        self.ours.append(our_figure)
        self.theirs.append(their_figure)

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    @property
    def verdict(self) -> str:
        """A difference counts only if every round shows it."""
        ratios = self.ratios
        if len(ratios) < _ROUNDS_TO_JUDGE:
            return "too few rounds"
        if min(ratios) <= 1 <= max(ratios) or abs(median(ratios) - 1) <= _SAME_WITHIN:
            return "within noise"
        return "better" if (median(ratios) > 1) == (self.unit == "/s") else "worse"


def _table(rows: Sequence[Pairs], other: Build) -> str:
    def cells(row: Pairs) -> list[str]:
        if not (ratios := row.ratios):
            return [row.title, "failed", "failed", "", "", ""]
        return [
            row.title,
            *(page.quantity(median(figures), row.unit) for figures in (row.ours, row.theirs)),
            page.number(median(ratios)),
            f"{page.number(min(ratios))} to {page.number(max(ratios))} in {len(ratios)}",
            row.verdict,
        ]

    heading = ["Scenario", "This build", other.title, "Ratio", "Spread over rounds", "Verdict"]
    return page.table(heading, map(cells, rows))


def report_against(rows: Sequence[Pairs], other: Build, attempts: Attempts) -> NoReturn:
    click.echo(paragraphs(page.setting(), _table(rows, other), attempts.failure_list()))
    sys.exit(1 if attempts.failures or any(row.verdict == "worse" for row in rows) else 0)
