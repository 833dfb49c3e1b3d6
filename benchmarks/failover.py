"""`python -m benchmarks.failover`: how long clients wait when something goes wrong."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Final, NoReturn

import click

from benchmarks import page
from benchmarks.against import ROUNDS, Build, Pairs, against_option, report_against
from benchmarks.brokers import our_cluster
from benchmarks.command import Attempts, paragraphs, scale_option, subset_option, write_option
from benchmarks.drills import Drills, Fault, Role, freeze, kill, terminate
from benchmarks.hung_disk import HangableDisk
from benchmarks.load import Load
from warrenmq.server.links.mesh import SUSPECT_AFTER_MS

_BOTH: Final = Role.COORDINATES | Role.LEADS_ETCD
_FAULTS: Final[dict[Fault, str]] = {kill: "kill -9", terminate: "SIGTERM", freeze: "Freeze"}
_ROLES: Final = {
    Role.NONE: "",
    Role.COORDINATES: " that coordinates",
    _BOTH: " that coordinates and leads etcd",
}


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    target_seconds: float
    measure: Callable[[Drills], float]
    # The others take too long.
    is_repeated: bool = False
    # It starts a cluster of its own, always of this build.
    is_apart: bool = False


def _leader_row(key: str, target: float, fault: Fault, role: Role) -> Row:
    title = f"{_FAULTS[fault]} of a queue's leader{_ROLES[role]}"
    return Row(key, title, target, lambda on: on.lose_leader(fault, role), fault is not freeze)


def _hung_disk_row(key: str, role: Role) -> Row:
    def measure(_: Drills) -> float:
        with TemporaryDirectory(prefix="warrenmq-") as folder:
            disks = [HangableDisk(Path(folder), str(number)) for number in range(3)]
            with our_cluster(3, environments=[disk.environment for disk in disks]) as cluster:
                return Drills(cluster, Load()).hang_leaders_disk(disks, role)

    return Row(key, f"Hung disk of a queue's leader{_ROLES[role]}", 10, measure, is_apart=True)


def _pause_row(key: str, what: str, measure: Callable[[Drills], float]) -> Row:
    """A pause as long as this target would be taken for a failure."""
    title = f"Another client, while a million messages {what}"
    return Row(key, title, SUSPECT_AFTER_MS / 1000, measure)


ROWS: Final = (
    _leader_row("kill", 0.15, kill, Role.NONE),
    _leader_row("kill-coordinator", 0.15, kill, Role.COORDINATES),
    _leader_row("kill-etcd", 1, kill, _BOTH),
    _leader_row("term", 0.15, terminate, Role.NONE),
    _leader_row("term-coordinator", 0.15, terminate, Role.COORDINATES),
    _leader_row("term-etcd", 1, terminate, _BOTH),
    _leader_row("freeze", 5, freeze, Role.NONE),
    _leader_row("freeze-etcd", 5, freeze, _BOTH),
    _hung_disk_row("hung-disk", Role.NONE),
    _hung_disk_row("hung-disk-coordinator", Role.COORDINATES),
    Row("many-queues", "kill -9 of the leader of 1,000 queues", 5, Drills.lose_leader_of_many),
    Row("add-mirror", "Adding a mirror to 500,000 messages of 1 KiB", 0.5, Drills.add_mirror),
    _pause_row("purge", "are purged", Drills.purge),
    _pause_row("expire", "expire", Drills.expire),
    _pause_row("delete", "are deleted with their queue", Drills.delete),
)


class _Ground:
    """Keeps a cluster for the drills, and starts a new one after `close`."""

    def __init__(self, load: Load, python: str | None = None) -> None:
        self._load = load
        self._python = python
        self._stack = ExitStack()
        self._drills: Drills | None = None

    def drills(self) -> Drills:
        if self._drills is None:
            cluster = self._stack.enter_context(our_cluster(3, self._python))
            self._drills = Drills(cluster, self._load)
        return self._drills

    def close(self) -> None:
        self._drills = None
        self._stack.close()


@click.command()
@subset_option("--only", [*(row.key for row in ROWS), "soak"], "Rows")
@click.option(
    "--repeats",
    type=click.IntRange(1),
    help=f"Of each kill.  [default: 3, or {ROUNDS} with --against]",
)
@against_option
@click.option(
    "--soak",
    type=click.FloatRange(0, min_open=True),
    metavar="MINUTES",
    help="Also keep a healthy cluster under full load, and report every change of placement.",
)
@scale_option
@write_option
def main(
    only: list[str],
    repeats: int | None,
    against: Build | None,
    soak: float | None,
    scale: float,
    no_write: bool,
) -> None:
    """Measure, print the tables, and rewrite those that were run whole in the docs."""
    if only == ["soak"] and not soak:
        raise click.UsageError("--only soak needs --soak MINUTES")
    rows, attempts, soaking = [row for row in ROWS if row.key in only], Attempts(), Attempts()
    if against:
        if soak:
            raise click.UsageError("--soak cannot be used with --against")
        _run_against(
            against, [row for row in rows if not row.is_apart], Load(scale=scale), repeats or ROUNDS
        )
    writes = not no_write and scale == 1
    with closing(_Ground(Load(scale=scale))) as cluster:
        if rows:
            cells = [_measure(cluster, row, repeats or 3, attempts) for row in rows]
            table = page.table(["Event", "Trials", "Median", "Longest", "Target", "Holds"], cells)
            text = paragraphs(page.setting(), table, attempts.failure_list())
            click.echo(text)
            if writes and len(rows) == len(ROWS):
                page.rewrite("failover", text)
        if soak:
            cluster.close()
            text = paragraphs(page.setting(), _soak(cluster, soak, soaking), soaking.failure_list())
            click.echo(text)
            if writes:
                page.rewrite("soak", text)
    sys.exit(1 if attempts.failures or soaking.failures else 0)


def _run_against(other: Build, rows: list[Row], load: Load, rounds: int) -> NoReturn:
    def measure(row: Row, ground: _Ground) -> float:
        return row.measure(ground.drills())

    attempts, results = Attempts(), [Pairs(row.title, "s") for row in rows]
    with closing(_Ground(load)) as ours, closing(_Ground(load, other.python)) as theirs:

        def close_both() -> None:
            ours.close()
            theirs.close()

        for row, pairs in zip(rows, results, strict=True):
            with attempts.attempt(row.key, close_both):
                for _ in range(rounds if row.is_repeated else 1):
                    pairs.add_round(partial(measure, row, ours), partial(measure, row, theirs))
                attempts.note(pairs.verdict)
    report_against(results, other, attempts)


def _measure(cluster: _Ground, row: Row, repeats: int, attempts: Attempts) -> list[str]:
    target = f"≤ {page.quantity(row.target_seconds, 's')}"
    with attempts.attempt(row.key, cluster.close):
        pauses = [row.measure(cluster.drills()) for _ in range(repeats if row.is_repeated else 1)]
        middle, longest = (page.quantity(value, "s") for value in (median(pauses), max(pauses)))
        attempts.note(longest)
        holds = page.verdict(max(pauses) <= row.target_seconds)
        return [row.title, str(len(pauses)), middle, longest, target, holds]
    return [row.title, "", "failed", "failed", target, page.verdict(False)]


def _soak(cluster: _Ground, minutes: float, attempts: Attempts) -> str:
    with attempts.attempt("soak", cluster.close):
        rate, changes = cluster.drills().soak(minutes)
        attempts.failures += changes
        return (
            f"{minutes:g} minutes at {page.quantity(rate, '/s')} over six mirrored queues: "
            f"every message arrived, with {len(changes) or 'no'} reports of a change of leader "
            "or in-sync set."
        )
    return ""


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.failover")
