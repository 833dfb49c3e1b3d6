"""What the two commands share."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

from benchmarks.page import reason_of

_Option = Callable[[Callable[..., None]], Callable[..., None]]

scale_option = click.option(
    "--scale",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    help="Shrink every size by this factor, for a trial. Such a run writes nothing.",
)
write_option = click.option(
    "--no-write", is_flag=True, help="Only print the tables, and leave the docs alone."
)


def subset_option(name: str, choices: Sequence[str], what: str) -> _Option:
    def parse(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str]:
        chosen = choices if text is None else text.split(",")
        if unknown := [name for name in chosen if name not in choices]:
            raise click.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(choices)}")
        return [name for name in choices if name in chosen]

    help = f"{what}, with commas between: {', '.join(choices)}."
    return click.option(name, callback=parse, metavar="LIST", help=help)


class Attempts:
    """Runs rows one after another, and keeps going when one fails."""

    def __init__(self) -> None:
        self.failures: list[str] = []
        # So that the brokers are stopped then too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    @contextmanager
    def attempt(self, what: str, after_failure: Callable[[], None]) -> Iterator[None]:
        click.echo(f"{what} ... ", nl=False, err=True)
        started = time.monotonic()
        try:
            yield
        except Exception as error:
            self.failures.append(f"{what} failed: {reason_of(error)}")
            click.echo(f"FAILED: {reason_of(error)}", err=True)
            after_failure()
        else:
            click.echo(f"({time.monotonic() - started:.0f} s)", err=True)

    def note(self, text: str) -> None:
        click.echo(f"{text} ", nl=False, err=True)

    def failure_list(self) -> str:
        return "\n".join(f"- {failure}" for failure in self.failures)


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
