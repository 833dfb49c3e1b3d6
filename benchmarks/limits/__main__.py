"""`python -m benchmarks.limits`: what the worst clients and topologies cost everyone else."""

import math
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Timer
from typing import Final

import click

from benchmarks import page
from benchmarks.brokers import our_cluster
from benchmarks.client import BenchmarkError
from benchmarks.command import Attempts, paragraphs, scale_option, subset_option, write_option
from benchmarks.limits import backlogs, backups, clients, topologies
from benchmarks.limits.trial import GROWTH_MAX_MIB, WAIT_MAX_SECONDS, Case, Figure, Outcome, Trial
from warrenmq.testing.nodes import LocalCluster

CASES: Final = (*topologies.CASES, *backlogs.CASES, *backups.CASES, *clients.CASES)
_HEADING: Final = (
    "Case",
    f"Longest wait, < {WAIT_MAX_SECONDS} s",
    f"Growth, < {GROWTH_MAX_MIB} MiB",
    "Besides",
    "Holds",
)
_STALL: Final = re.compile(r"the event loop (?:was|is) .*")
_BUG: Final = re.compile(r"internal error.*|Traceback")


@click.command()
@subset_option("--only", [case.key for case in CASES], "Cases")
@scale_option
@write_option
def main(only: list[str], scale: float, no_write: bool) -> None:
    """Measure, print the table, and rewrite it in the docs if it was run whole."""
    attempts = Attempts()
    outcomes = {case: _run(case, scale, attempts) for case in CASES if case.key in only}
    table = page.table(_HEADING, [cells_of(case, outcome) for case, outcome in outcomes.items()])
    text = paragraphs(page.setting(), table, attempts.failure_list())
    click.echo(text)
    if not no_write and scale == 1 and len(outcomes) == len(CASES):
        page.rewrite("limits", text)
    sys.exit(0 if all(outcome.holds for outcome in outcomes.values()) else 1)


def _run(case: Case, scale: float, attempts: Attempts) -> Outcome:
    outcome = Outcome()
    logs: dict[str, str] = {}
    with attempts.attempt(case.key, lambda: None), our_cluster(case.nodes) as cluster:
        try:
            with _time_limit(cluster, case.limit_seconds):
                trial = Trial(cluster, scale, outcome)
                trial.await_start()
                case.run(trial)
        finally:
            logs = {node.name: node.log() for node in cluster}
        if bug := _BUG.search("".join(logs.values())):
            raise BenchmarkError(f"a node logged: {bug[0]}")
        outcome.is_complete = True
        attempts.note(", ".join(filter(None, cells_of(case, outcome)[1:])))
    if not outcome.holds:
        for name, log in logs.items():
            for stall in _STALL.findall(log):
                click.echo(f"  {name}: {stall}", err=True)
    return outcome


@contextmanager
def _time_limit(cluster: LocalCluster, seconds: float) -> Iterator[None]:
    """Killing the nodes ends whatever waits for them."""
    expired = Event()

    def expire() -> None:
        expired.set()
        for node in cluster:
            node.signal(signal.SIGKILL)

    timer = Timer(seconds, expire)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if expired.is_set():
            raise BenchmarkError(f"it had not ended after {seconds:g} s")


def cells_of(case: Case, outcome: Outcome) -> list[str]:
    waits, growths = outcome.longest_waits, outcome.growths_mib
    return [
        case.title,
        page.quantity(max(waits), "s") if waits else "failed",
        page.quantity(max(growths), "MiB") if growths else "failed",
        _text_of(outcome.figure) if outcome.figure else "",
        page.verdict(outcome.holds),
    ]


def _text_of(figure: Figure) -> str:
    value = "never" if figure.value == math.inf else page.quantity(figure.value, figure.unit)
    bound = "" if figure.bound == math.inf else f" (< {figure.bound:g})"
    return f"{figure.what}: {value}{bound}"


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.limits")
