"""`python -m benchmarks`: WarrenMQ beside RabbitMQ, and then against its own growth."""

import sys
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Final, NoReturn

import click

from benchmarks import page, report
from benchmarks.against import ROUNDS, Build, Pairs, against_option, report_against
from benchmarks.brokers import BROKERS, OURS, Stand, title_of
from benchmarks.chart import chart
from benchmarks.command import Attempts, paragraphs, scale_option, subset_option, write_option
from benchmarks.growth import STUDIES, STUDIES_FOR_ANY_LOADER
from benchmarks.load import Load
from benchmarks.mqtt.rows import ROWS as MQTT_ROWS
from benchmarks.mqtt.rows import compare_mqtt
from benchmarks.report import Comparison
from benchmarks.series import Series
from benchmarks.targets import ROWS, Row

_CHART: Final = "images/performance.svg"
# The rows and studies beyond AMQP 0-9-1. They have a table of their own, beside RabbitMQ 4.2.5.
_BEYOND: Final = frozenset(
    [
        "shovel",
        "amqp10",
        "amqp10-durable",
        "stream-writes",
        "stream-replay",
        "migration",
        "long-stream",
    ]
)
_BEYOND_BROKERS: Final = (OURS, "4.2.5")


@click.command()
@subset_option("--only", [*(row.key for row in ROWS), *MQTT_ROWS, *STUDIES], "Rows")
@subset_option("--brokers", BROKERS, "Brokers")
@click.option(
    "--seconds", type=click.FloatRange(0.1), default=2.0, help="Of one run.  [default: 2]"
)
@click.option(
    "--repeats",
    type=click.IntRange(1),
    help=f"Runs per median.  [default: 3, or {ROUNDS} with --against]",
)
@against_option
@click.option(
    "--loader",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True),
    metavar="PROGRAM",
    help="Drive the comparison and socket-floor with this in place of `warrenmq perf`.",
)
@scale_option
@write_option
def main(
    only: list[str],
    brokers: list[str],
    seconds: float,
    repeats: int | None,
    against: Build | None,
    loader: str | None,
    scale: float,
    no_write: bool,
) -> None:
    """Measure, print the tables, and rewrite those that were run whole in the docs."""
    if against:
        rows = [row for row in ROWS if row.key in only]
        if not rows:
            raise click.UsageError("--against runs only the rows that are compared with RabbitMQ")
        _run_against(against, rows, Load(seconds, 1, scale, loader), repeats or ROUNDS)
    repeats = repeats or 3
    load = Load(seconds, repeats, scale, loader)
    may_write = not no_write and scale == 1
    failed = [run(only, brokers, load, may_write) for run in (_run_amqp091, _run_beyond, _run_mqtt)]
    sys.exit(1 if any(failed) else 0)


def _run_amqp091(only: list[str], brokers: list[str], load: Load, may_write: bool) -> bool:
    """Returns whether any row failed, as the next two do."""
    rows, studies = {row.key for row in ROWS} - _BEYOND, STUDIES.keys() - _BEYOND
    compared, studied = Attempts(), Attempts()
    comparisons, all_series = _measure(set(only) - _BEYOND, brokers, load, compared, studied)
    program = load.program
    driver = f"`{Path(program).name}`, but for TLS and Celery" if program else "`warrenmq perf`"
    targets = paragraphs(
        f"{page.setting()} Medians of {load.repeats} runs of {load.seconds:g} s, "
        f"driven by {driver}.",
        report.targets_table(comparisons, brokers),
        report.cpu_table(comparisons, brokers),
        compared.failure_list(),
    )
    growth = paragraphs(page.setting(), report.growth_table(all_series), studied.failure_list())
    was_studied = all_series or studied.failures
    click.echo(paragraphs(targets if comparisons else "", growth if was_studied else ""))
    if may_write and rows <= set(only) and len(brokers) == len(BROKERS):
        image = page.DOCS / _CHART
        image.parent.mkdir(exist_ok=True)
        image.write_text(chart(comparisons, brokers), encoding="utf-8")
        page.rewrite("targets", paragraphs(f"![Rates by scenario](../{_CHART})", targets))
    if may_write and studies <= set(only) and OURS in brokers:
        page.rewrite("growth", growth)
    return bool(compared.failures or studied.failures)


def _run_beyond(only: list[str], brokers: list[str], load: Load, may_write: bool) -> bool:
    attempts, keys = Attempts(), _BEYOND.intersection(only)
    brokers = [broker for broker in brokers if broker in _BEYOND_BROKERS]
    if keys and brokers:
        comparisons, all_series = _measure(keys, brokers, load, attempts, attempts)
        text = paragraphs(
            f"{page.setting()} Medians of {load.repeats} runs.",
            report.targets_table(comparisons, brokers) if comparisons else "",
            report.cpu_table(comparisons, brokers),
            report.growth_table(all_series) if all_series else "",
            attempts.failure_list(),
        )
        click.echo(text)
        if may_write and keys == _BEYOND and len(brokers) == len(_BEYOND_BROKERS):
            page.rewrite("beyond", text)
    return bool(attempts.failures)


def _measure(
    keys: Collection[str], brokers: list[str], load: Load, compared: Attempts, studied: Attempts
) -> tuple[list[Comparison], list[Series]]:
    comparisons = [Comparison(row) for row in ROWS if row.key in keys]
    all_series: list[Series] = []
    for broker in brokers:
        with closing(Stand(broker)) as stand:
            _compare(stand, load, comparisons, compared)
            if broker == OURS:
                studies = [key for key in STUDIES if key in keys]
                all_series = _study(stand, load.shortened(), studies, studied)
    return comparisons, all_series


def _run_mqtt(only: list[str], brokers: list[str], load: Load, may_write: bool) -> bool:
    attempts = Attempts()
    if keys := [key for key in MQTT_ROWS if key in only]:
        table = compare_mqtt(keys, brokers, load, attempts)
        text = paragraphs(page.setting(), table, attempts.failure_list())
        click.echo(text)
        if may_write and len(keys) == len(MQTT_ROWS) and {OURS, "4.2.5"} <= set(brokers):
            page.rewrite("mqtt", text)
    return bool(attempts.failures)


def _run_against(other: Build, rows: list[Row], load: Load, rounds: int) -> NoReturn:
    def measure(row: Row, stand: Stand, is_warm: bool) -> float:
        return row.measure(stand, replace(load, is_warm=is_warm)).value

    attempts, results = Attempts(), [Pairs(row.title, row.unit) for row in rows]
    with closing(Stand(OURS)) as ours, closing(Stand(OURS, other.python)) as theirs:

        def close_both() -> None:
            ours.close()
            theirs.close()

        for row, pairs in zip(rows, results, strict=True):
            with attempts.attempt(row.key, close_both):
                for done in range(rounds):
                    pairs.add_round(*(partial(measure, row, on, done > 0) for on in (ours, theirs)))
                attempts.note(pairs.verdict)
    report_against(results, other, attempts)


def _compare(stand: Stand, load: Load, comparisons: list[Comparison], attempts: Attempts) -> None:
    for comparison in comparisons:
        row = comparison.row
        with attempts.attempt(f"{title_of(stand.broker)}, {row.key}", stand.close):
            figure = comparison.figures[stand.broker] = row.measure(stand, load)
            attempts.note(page.quantity(figure.value, row.unit))


def _study(stand: Stand, load: Load, keys: list[str], attempts: Attempts) -> list[Series]:
    all_series = []
    for key in keys:
        with attempts.attempt(f"{title_of(OURS)}, {key}", stand.close):
            program = load.program if key in STUDIES_FOR_ANY_LOADER else None
            for series in STUDIES[key](stand, replace(load, program=program)):
                all_series.append(series)
                attempts.note(page.quantity(series.points[-1][1], series.unit))
    return all_series


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
