"""What a `warrenctl` verb works with: the node to ask, and the way to answer the operator."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from msgspec import msgpack

from warrenmq.cli.ctl_output import Row, json_lines, json_text, printable, table_lines
from warrenmq.links.cookie import find_cookie
from warrenmq.links.names import Address
from warrenmq.links.registry import locate

if TYPE_CHECKING:
    from warrenmq.links.credentials import Credentials

# rabbitmqctl's, for a verb that is not expected to wait for other nodes.
_TIMEOUT_SECONDS: Final = 60.0


class CtlError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def usage_error(text: str) -> CtlError:
    return CtlError(os.EX_USAGE, text)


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
class Session:
    node: str
    vhost: str = "/"
    formatter: str = "table"
    quiet: bool = False
    silent: bool = False
    table_headers: bool = True
    timeout: float | None = None
    cookie_file: Path | None = None
    erlang_cookie: str | None = None
    # Whether the verb has printed a result of its own.
    answered: bool = False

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
        from warrenmq.links.blocking import call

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
        self._print(json_lines(chosen) if self.wants_json else table_lines(chosen, headers))

    def show(self, facts: object, lines: list[str]) -> None:
        self._print([json_text(facts)] if self.wants_json else lines)

    def _print(self, lines: list[str]) -> None:
        self.answered = True
        sys.stdout.write("".join(f"{line}\n" for line in lines))

    @cached_property
    def _credentials(self) -> "Credentials":
        from warrenmq.links.credentials import Credentials

        if self.erlang_cookie:
            return Credentials(self.erlang_cookie.encode())
        return Credentials(find_cookie(self.cookie_file, create=False).secret)
