"""`warrenctl tail`."""

import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import Final

from warrenmq.admin.tail.cursor import BODY_BYTES, COUNT, SECONDS
from warrenmq.cli.ctl.output import Row, printable
from warrenmq.cli.ctl.session import CtlSession, integer, usage_error
from warrenmq.core.errors import BrokerError

_READ_EVERY_SECONDS: Final = 0.5
# Whoever has pressed Ctrl-C is not kept waiting: the tail ends by itself anyway.
_STOP_SECONDS: Final = 1.0


def tail(
    ctl: CtlSession,
    kind: str,
    name: str,
    *,
    seconds: str = str(SECONDS),
    count: str = str(COUNT),
    truncate: str = str(BODY_BYTES),
) -> None:
    """Print what passes through a queue or an exchange. KIND is one of those two words."""
    if kind not in ("queue", "exchange"):
        raise usage_error(f"KIND must be queue or exchange, not '{kind}'")
    subject = {"vhost": ctl.vhost, "kind": kind, "name": name}
    given = {"seconds": seconds, "count": count, "truncate": truncate}
    limits = {option: integer(text, f"--{option}") for option, text in given.items()}
    page = ctl.call("start_tail", **subject, **limits)
    ctl.answered = True
    totals: Counter[str] = Counter()
    try:
        ctl.announce(f'Tailing {kind} "{name}" for {seconds} s or {count} messages ...')
        unwatched: set[str] = set()
        while True:
            _print_page(ctl, page, unwatched)
            unwatched = set(page["unwatched"])
            totals.update(shown=len(page["messages"]), skipped=page["skipped"])
            if page["cursor"] is None:
                break
            time.sleep(_READ_EVERY_SECONDS)
            page = ctl.call("read_tail", **subject, cursor=page["cursor"])
    finally:
        if page["cursor"] is not None:
            with suppress(BrokerError):
                ctl.call("stop_tail", _STOP_SECONDS, **subject, cursor=page["cursor"])
    ended = f"Ended by --{page['ended_by']}"
    ctl.announce(f"{ended}: {totals['shown']} shown, {totals['skipped']} skipped.")


def _print_page(ctl: CtlSession, page: Row, known_unwatched: set[str]) -> None:
    for message in page["messages"]:
        ctl.show(message, [_line(message)])
    sys.stdout.flush()
    if page["skipped"]:
        ctl.warn(f"skipped {page['skipped']} messages, which came faster than they can be shown")
    for node in sorted({*page["unwatched"]} - known_unwatched):
        ctl.warn(f"{node} did not answer or has only now begun: some of its traffic may be missing")


def _line(message: Row) -> str:
    at = datetime.fromtimestamp(message["timestamp"] / 1000).astimezone()
    more = [f"{message['more_queues']} more"] if message["more_queues"] else []
    encoding = "base64:" if message["payload_encoding"] == "base64" else ""
    cells = (
        at.time().isoformat("milliseconds"),
        "redeliver" if message.get("redelivered") else message["event"],
        message["exchange"] or "amq.default",
        message["routing_key"],
        f"[{', '.join(message['queues'] + more)}]",
        f"{message['payload_bytes']} B",
        encoding + message["payload"],
    )
    return "\t".join(map(printable, cells))


VERBS: Final = (tail,)
