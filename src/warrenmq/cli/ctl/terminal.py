"""Tables and progress for people. Imported only on a terminal, as rich is slow to load."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Final

from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from warrenmq.cli.ctl.output import Row, cells_of, printable

_STATE_STYLES: Final = {"running": "green", "down": "bold red", "blocked": "yellow"}


def print_table(rows: Sequence[Row], columns: Sequence[str]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    names = list(dict.fromkeys(columns))
    for name in names:
        is_number = any(type(row[name]) is int for row in rows)
        table.add_column(name, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        # As `Text`, so that a name is never taken for rich's markup.
        table.add_row(
            *(
                Text(cell, _style(name, cell))
                for name, cell in zip(names, cells_of(row), strict=True)
            )
        )
    Console().print(table)


@contextmanager
def spinner(text: str) -> Iterator[Callable[[str], None]]:
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(printable(text), total=None)
        yield lambda news: progress.update(task, description=printable(news))


def _style(column: str, cell: str) -> str:
    return _STATE_STYLES.get(cell, "") if column == "state" else ""
