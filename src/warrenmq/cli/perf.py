"""`warrenmq perf`: its options, and what it prints."""

import json
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click

from warrenmq.server.build import is_compiled
from warrenmq.server.logs import printable

if TYPE_CHECKING:
    from warrenmq.perf.run import PerfResult
    from warrenmq.perf.traffic import PerfProgress

# Each queue takes two sockets, and select(), the one portable wait that is finer than a
# millisecond, takes no descriptor above 1023.
_QUEUES_MAX: Final = 256
# The most that RabbitMQ can be set to take.
_SIZE_MAX_BYTES: Final = 512 * 1024 * 1024
_NUMBER_MAX: Final = 10**15
_DURATION: Final = click.FloatRange(0, 10**6, min_open=True)
_COLUMNS: Final = ("time", "published/s", "confirmed/s", "received/s", "p50", "p99")

_Option = Callable[[Callable[..., None]], Callable[..., None]]


def _number(name: str, default: int, help: str, least: int = 0, most: int = _NUMBER_MAX) -> _Option:
    def check(context: click.Context, parameter: click.Parameter, value: int) -> int:
        return int(click.IntRange(least, most).convert(value, parameter, context))

    return click.option(
        name, default=default, callback=check, metavar="N", show_default=True, help=help
    )


@click.command()
@click.option(
    "--publish",
    "--url",
    default="5672",
    envvar="WARRENMQ_PERF_URL",
    show_default=True,
    show_envvar=True,
    metavar="BROKERS",
    help="Where publishers connect.",
)
@click.option("--consume", metavar="BROKERS", help="Where consumers do.  [default: as --publish]")
@click.option(
    "--declare", metavar="BROKERS", help="Where queues are declared.  [default: the same]"
)
@click.option(
    "--ca-file",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Certificates to trust for amqps, besides the system's.",
)
@click.option(
    "--mode",
    type=click.Choice(["both", "fill", "drain"]),
    default="both",
    help="fill only publishes, and implies --keep. drain consumes what fill left.",
)
@click.option("--name", default="warrenmq-perf-", show_default=True, help="Start of queue names.")
@_number("--queues", 1, "Queues, each with a publisher and a consumer.", 1, _QUEUES_MAX)
@click.option("--type", "queue_type", metavar="TYPE", help="x-queue-type, such as quorum.")
@click.option(
    "--argument", multiple=True, metavar="KEY=VALUE", help="A queue argument. Repeatable."
)
@click.option(
    "--count",
    type=click.IntRange(1, _NUMBER_MAX),
    metavar="N",
    help="Messages per queue.  [default: 1000000, or all that there are to drain]",
)
@click.option(
    "--seconds", type=_DURATION, default=30.0, help="Stop publishing by then.  [default: 30]"
)
@_number("--rate", 0, "Messages a second per publisher; 0 is as many as possible.")
@_number("--size", 16, "Bytes in a body, at least 16.", 16, _SIZE_MAX_BYTES)
@click.option("--persistent", is_flag=True, help="Publish with delivery mode 2.")
@_number("--confirm", 0, "Use publisher confirms, with at most N outstanding; 0 is none.")
@_number("--prefetch", 1000, "Unacknowledged messages per consumer; 0 is no limit.", 0, 65535)
@_number("--ack", 0, "Acknowledge every N deliveries; 0 is no-ack.")
@_number("--backlog", 20000, "How far a publisher may get ahead of its consumer.", 1)
@click.option("--topic", is_flag=True, help="Route by topic, with a message id and headers.")
@_number("--keys", 1000, "Distinct routing keys with --topic; 0 is a new one each time.")
@click.option("--fanout", is_flag=True, help="One publisher sends each message to every queue.")
@_number("--priorities", 1, "Priorities that messages take in turn.", 1, 255)
@click.option("--dead-letter", is_flag=True, help="Let each message expire in another queue first.")
@click.option("--keep", is_flag=True, help="Do not delete the queues afterwards.")
@click.option(
    "--timeout",
    type=_DURATION,
    default=30.0,
    help="Fail after this many idle seconds.  [default: 30]",
)
@click.option("--json", "as_json", is_flag=True, help="Print only the result, as one line of JSON.")
def perf(
    publish: str,
    consume: str | None,
    declare: str | None,
    ca_file: Path | None,
    queue_type: str | None,
    argument: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Put load on any AMQP 0-9-1 broker.

    It measures rate and latency, and fails unless every message arrives once, in order and whole.

    BROKERS is a list with commas between, which the queues use in turn. Each is
    amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, HOST:PORT, or a port on this machine. The user is
    guest unless one is given.
    """
    from warrenmq.client.errors import ClientError
    from warrenmq.client.tls import tls_context
    from warrenmq.perf.run import run
    from warrenmq.perf.scenario import Scenario, parse_broker

    arguments = dict(map(_queue_argument, argument))
    if queue_type:
        arguments["x-queue-type"] = queue_type
    if options["priorities"] > 1:
        arguments.setdefault("x-max-priority", options["priorities"] - 1)
    options["keep"] |= options["mode"] == "fill"
    live = _LiveRates(shown=sys.stdout.isatty() and not as_json)
    if live.shown and not is_compiled():
        click.echo("This build is interpreted, so it may be slower than the broker.", err=True)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, live.interrupt)
    try:
        publishers, consumers, declarers = (
            [parse_broker(text.strip()) for text in (brokers or publish).split(",")]
            for brokers in (publish, consume, declare)
        )
        uses_tls = any(url.is_secure for url in publishers + consumers + declarers)
        tls = tls_context(ca_file) if uses_tls or ca_file else None
        scenario = Scenario(publishers, consumers, declarers, tls, arguments=arguments, **options)
        result = run(scenario, live.show)
    except ClientError as error:
        raise click.ClickException(printable(str(error))) from error
    except UnicodeError as error:
        raise click.ClickException("names, addresses and arguments must be UTF-8") from error
    click.echo(json.dumps(result._asdict()) if as_json else _summary(result, scenario.mode))


def _queue_argument(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals or not 0 < len(key.encode(errors="replace")) < 256:
        raise click.BadParameter(f"{text!r} is not KEY=VALUE", param_hint="--argument")
    if re.fullmatch(r"-?[0-9]{1,18}", value):
        return key, int(value)
    return key, {"true": True, "false": False}.get(value, value)


class _LiveRates:
    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self._has_heading = False
        self._interrupted = False

    def interrupt(self, number: int, _frame: object) -> None:
        """The run ends at its next report: compiled code cannot take an exception just anywhere."""
        self._interrupted = True
        signal.signal(number, signal.SIG_DFL)

    def show(self, progress: "PerfProgress") -> None:
        if self._interrupted:
            raise click.Abort
        if not self.shown:
            return
        if not self._has_heading:
            self._has_heading = True
            click.secho(_row(*_COLUMNS), bold=True)
        rates = (f"{rate:,}" for rate in progress.rates)
        latencies = _duration(progress.p50_us), _duration(progress.p99_us)
        click.echo(_row(f"{progress.elapsed:.0f} s", *rates, *latencies))


def _row(first: str, *others: str) -> str:
    return f"{first:>7}" + "".join(f"{cell:>14}" for cell in others)


def _duration(microseconds: int | None) -> str:
    if microseconds is None:
        return "-"
    return f"{microseconds} µs" if microseconds < 1000 else f"{microseconds / 1000:,.1f} ms"


def _summary(result: "PerfResult", mode: str) -> str:
    lines = [f"{result.messages:,} messages in {result.seconds:.2f} s: {result.rate:,.0f} a second"]
    if result.p50_us is not None:
        lines.append(
            f"Latency: p50 {_duration(result.p50_us)}, p99 {_duration(result.p99_us)}, "
            f"p99.9 {_duration(result.p999_us)}, longest {_duration(result.max_us)}"
        )
    lines.append(f"This program used {result.own_cpu_seconds:.2f} s of CPU.")
    if mode == "fill":
        lines.append("The queues are kept. Check and delete them with --mode drain.")
    else:
        lines.append("Every message arrived once, in order and whole.")
    return "\n".join(lines)
