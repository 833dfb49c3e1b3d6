"""One run of `warrenctl`: its common options, its calls to the node and its output."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from msgspec import DecodeError, json, msgpack

from warrenmq.cli.ctl.output import Row, csv_lines, json_lines, json_text, printable, table_lines
from warrenmq.server.links.cookie import find_cookie
from warrenmq.server.links.names import Address
from warrenmq.server.links.registry import locate

if TYPE_CHECKING:
    from warrenmq.server.links.credentials import LinkCredentials

# rabbitmqctl's, for a verb that is not expected to wait for other nodes.
_TIMEOUT_SECONDS: Final = 60.0
# For one that is. It is how long rabbitmqctl waits for a start.
_LONG_TIMEOUT_SECONDS: Final = 300.0
_POLL_SECONDS: Final = 0.2
_BYTES_IN: Final = {
    "bytes": 1,
    **dict.fromkeys(("kb", "kilobytes"), 10**3),
    **dict.fromkeys(("mb", "megabytes"), 10**6),
    **dict.fromkeys(("gb", "gigabytes"), 10**9),
    **dict.fromkeys(("tb", "terabytes"), 10**12),
}


class VerbError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def usage_error(text: str) -> VerbError:
    return VerbError(os.EX_USAGE, text)


def failure(text: str) -> VerbError:
    return VerbError(os.EX_UNAVAILABLE, text)


def integer(text: str, what: str) -> int:
    if not (text.removeprefix("-").isdecimal() and len(text) < 19):
        raise usage_error(f"{what} must be an integer, not '{text}'")
    return int(text)


def size_writer(unit: str) -> Callable[[int], str]:
    """Writes a number of bytes in the unit that `--unit` names."""
    scale = _BYTES_IN.get(unit.lower())
    if scale is None:
        raise usage_error(f"the unit must be one of {', '.join(_BYTES_IN)}, not '{unit}'")
    return lambda count: f"{count if scale == 1 else round(count / scale, 4)} {unit}"


def parse_json(text: str, shape: Any = dict[str, Any]) -> Any:
    try:
        value = json.decode(text, type=shape)
        # JSON has numbers that are too large to send.
        msgpack.encode(value)
    except (DecodeError, OverflowError, RecursionError) as error:
        raise failure(f"Could not parse JSON document: {error}") from error
    return value


def chosen_columns(asked: Sequence[str], default: str, others: str = "") -> list[str]:
    """`default` and `others` are names with spaces between. `asked` may also use commas."""
    columns = [name for text in asked for name in text.replace(",", " ").split()]
    known = [*default.split(), *others.split()]
    if unknown := [name for name in columns if name not in known]:
        raise usage_error(
            f"Info key(s) {', '.join(unknown)} are not supported. Choose from: {', '.join(known)}"
        )
    return columns or default.split()


@dataclass
class CtlSession:
    """The first argument of every verb."""

    node: str
    # Kept apart from `vhost` for the verbs to which leaving it out means "all of them".
    chosen_vhost: str | None = None
    # None is "pretty_table" on a terminal, and "table" in a pipe.
    formatter: str | None = None
    quiet: bool = False
    silent: bool = False
    table_headers: bool = True
    timeout: float | None = None
    cookie_file: Path | None = None
    erlang_cookie: str | None = None
    # Whether the verb has printed a result of its own.
    answered: bool = False

    @property
    def vhost(self) -> str:
        return "/" if self.chosen_vhost is None else self.chosen_vhost

    @property
    def wants_json(self) -> bool:
        return self.formatter == "json"

    @property
    def address(self) -> Address:
        """Looked up each time, as a node that is still starting has not noted its port yet."""
        try:
            return locate(self.node)
        except ValueError as error:
            raise usage_error(str(error)) from error

    @property
    def name(self) -> str:
        return self.address.node

    def call(self, action: str, patience: float = _TIMEOUT_SECONDS, /, **arguments: object) -> Any:
        """Run one of `warrenmq.admin`'s actions on the node."""
        # TLS is most of the start-up time, and help and usage errors do without it.
        from warrenmq.server.links.blocking import call

        payload = msgpack.encode(arguments)
        timeout = self.timeout or patience
        reply = call(self._credentials, self.address, f"admin.{action}", payload, timeout)
        return msgpack.decode(reply)

    def announce(self, text: str) -> None:
        """A line for people, which scripts turn off."""
        if not (self.quiet or self.silent or self.wants_json):
            print(printable(text), flush=True)

    def warn(self, text: str) -> None:
        print(f"Warning: {printable(text)}", file=sys.stderr)

    def show_rows(self, rows: Iterable[Row], columns: Sequence[str]) -> None:
        # What does not apply, or cannot be known while a node is down, is blank.
        chosen = [
            {name: "" if row.get(name) is None else row[name] for name in columns} for row in rows
        ]
        headers = self.table_headers and not self.silent
        on_terminal = self.formatter is None and sys.stdout.isatty()
        if self.wants_json:
            self._print(json_lines(chosen))
        elif self.formatter == "csv":
            self._print(csv_lines(chosen, headers))
        elif self.formatter == "pretty_table" or (on_terminal and headers and chosen):
            from warrenmq.cli.ctl.terminal import print_table

            self.answered = True
            print_table(chosen, columns)
        else:
            self._print(table_lines(chosen, headers))

    def conclude(self, text: str) -> None:
        """A result that is one sentence."""
        self.show(
            {"node": self.name, "result": "ok", "message": text},
            [] if self.silent else [printable(text)],
        )

    @contextmanager
    def progress(self, text: str) -> Iterator[Callable[[str], None]]:
        """Shows on a terminal that long work goes on. It yields a way to say how far that is."""
        if not sys.stderr.isatty() or self.quiet or self.silent:
            yield lambda _: None
            return
        from warrenmq.cli.ctl.terminal import spinner

        with spinner(text) as update:
            yield update

    def call_patiently(self, doing: str, action: str, /, **arguments: object) -> Any:
        """For an action that may wait on other nodes, or has much to do."""
        with self.progress(doing):
            return self.call(action, _LONG_TIMEOUT_SECONDS, **arguments)

    def wait(self, for_what: str, what_remains: Callable[[], str | None]) -> None:
        """Until nothing remains."""
        seconds = self.timeout or _LONG_TIMEOUT_SECONDS
        deadline = time.monotonic() + seconds
        with self.progress(f"Waiting for {for_what}") as update:
            while remains := what_remains():
                if time.monotonic() >= deadline:
                    raise failure(f"gave up waiting for {for_what} after {seconds:g} s: {remains}")
                update(f"Waiting for {for_what}: {remains}")
                time.sleep(_POLL_SECONDS)

    def show(self, facts: object, lines: list[str]) -> None:
        self._print([json_text(facts)] if self.wants_json else lines)

    def _print(self, lines: list[str]) -> None:
        self.answered = True
        sys.stdout.write("".join(f"{line}\n" for line in lines))

    @cached_property
    def _credentials(self) -> "LinkCredentials":
        from warrenmq.server.links.credentials import LinkCredentials

        if self.erlang_cookie:
            return LinkCredentials(self.erlang_cookie.encode())
        return LinkCredentials(find_cookie(self.cookie_file, create=False).secret)
