"""`warrenctl`'s verbs for the messages in a queue."""

from collections import Counter
from itertools import count as numbers
from pathlib import Path
from typing import Any, Final

from warrenmq.cli.ctl.interruption import Interruption, interrupted
from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, failure, integer, usage_error
from warrenmq.core.errors import OutcomeUnknownError

_COLUMNS: Final = ("id", "state", "routing_key", "payload_bytes", "payload")
# Of each body in a table. JSON has the node's longer default.
_SHOWN_BYTES: Final = 200
_PAGE_MESSAGES: Final = 1_000
_CRITERIA: Final = ("search", "header", "routing_key", "state", "reason", "source")
# Ctrl-C is heeded between two calls, so each is kept short.
_CALL_SECONDS: Final = 2.0
_UNCOUNTED: Final = "It may have dealt with more messages than are listed: look before trying again"


def browse(
    ctl: CtlSession,
    queue: str,
    *,
    search: str = "",
    header: str = "",
    routing_key: str = "",
    state: str = "",
    reason: str = "",
    source: str = "",
    count: str = "20",
    after: str = "",
    delayed: bool = False,
) -> None:
    """Show a queue's messages, or with --delayed an exchange's, and change nothing."""
    wanted = _count_of(count)
    request: Row = {
        "matching": _criteria(search, header, routing_key, state, reason, source),
        "delayed": delayed,
        **({} if ctl.wants_json else {"truncate": _SHOWN_BYTES}),
    }
    ctl.announce(f"Browsing {queue} in vhost {ctl.vhost} ...")
    rows: list[Row] = []
    examined = 0
    is_done = False
    try:
        with ctl.progress("Searching") as update, Interruption(ctl) as interruption:
            while not (is_done or interruption.is_asked):
                limit = min(wanted - len(rows), _PAGE_MESSAGES)
                page = _call(ctl, "browse", queue, after=after, limit=limit, **request)
                rows += page["messages"]
                examined += page["examined"]
                update(f"Searching: {examined:,} messages so far")
                after = page["next"]
                is_done = not after or len(rows) >= wanted
    finally:
        # What was found before a failure is still of use.
        if rows or is_done:
            ctl.show_rows(rows, list(rows[0]) if rows and ctl.wants_json else _COLUMNS)
    if not is_done:
        rest = f": go on with --after {after}" if after else ""
        raise interrupted(f"interrupted after looking at {examined:,} messages{rest}")
    if after:
        ctl.announce(f"There may be more: go on with --after {after}")


def download_message(
    ctl: CtlSession, queue: str, id_: str, file: str, *, delayed: bool = False
) -> None:
    """Write the whole body of a message that browse has shown to a new file."""
    pieces: list[bytes] = []
    for number in numbers():
        piece, has_more = ctl.call(
            "body_piece", vhost=ctl.vhost, name=queue, message=id_, number=number, delayed=delayed
        )
        pieces.append(piece)
        if not has_more:
            break
    try:
        with Path(file).open("xb") as opened:
            opened.writelines(pieces)
    except OSError as error:
        raise failure(f"cannot write {file}: {error.strerror}") from error
    ctl.conclude(f"Wrote {sum(map(len, pieces))} bytes to {file}")


def list_dead_letters(ctl: CtlSession, queue: str) -> None:
    """Count a queue's dead letters by why and where they last died."""
    ctl.announce(f"Listing the dead letters in {queue} in vhost {ctl.vhost} ...")
    counts: Counter[tuple[str, str]] = Counter()
    after = ""
    with ctl.progress("Counting"), Interruption(ctl) as interruption:
        while after is not None and not interruption.is_asked:
            part = _call(ctl, "dead_letter_groups", queue, after=after)
            counts.update({(g["reason"], g["source"]): g["messages"] for g in part["groups"]})
            after = part["next"]
    rows = [{"reason": why, "source": at, "messages": n} for (why, at), n in counts.most_common()]
    ctl.show_rows(rows, ["reason", "source", "messages"])
    if after is not None:
        raise interrupted("interrupted: these counts are only of the start of the queue")


def move_messages(
    ctl: CtlSession,
    queue: str,
    destination: str,
    *ids: str,
    search: str | None = None,
    header: str | None = None,
    routing_key: str | None = None,
    state: str | None = None,
    reason: str | None = None,
    source: str | None = None,
    count: str | None = None,
    all_: bool = False,
) -> None:
    """Move messages to another queue: those with these ids, those that match, or --all."""
    matching = _criteria(search, header, routing_key, state, reason, source)
    choice = _choice(ids, matching, count, all_)
    ctl.announce(f"Moving messages from {queue} to {destination} in vhost {ctl.vhost} ...")
    _transfer(ctl, "move_messages", queue, choice, to=destination)


def copy_messages(
    ctl: CtlSession,
    queue: str,
    destination: str,
    *ids: str,
    search: str | None = None,
    header: str | None = None,
    routing_key: str | None = None,
    state: str | None = None,
    reason: str | None = None,
    source: str | None = None,
    count: str | None = None,
    after: str | None = None,
    all_: bool = False,
) -> None:
    """Copy messages to another queue: those with these ids, those that match, or --all."""
    matching = _criteria(search, header, routing_key, state, reason, source)
    choice = _choice(ids, matching, count, all_, after)
    ctl.announce(f"Copying messages from {queue} to {destination} in vhost {ctl.vhost} ...")
    _transfer(ctl, "copy_messages", queue, choice, to=destination)


def delete_messages(
    ctl: CtlSession,
    queue: str,
    *ids: str,
    search: str | None = None,
    header: str | None = None,
    routing_key: str | None = None,
    state: str | None = None,
    reason: str | None = None,
    source: str | None = None,
    count: str | None = None,
    all_: bool = False,
    delayed: bool = False,
) -> None:
    """Delete messages for good: those with these ids, those that match, or --all."""
    matching = _criteria(search, header, routing_key, state, reason, source)
    choice = _choice(ids, matching, count, all_)
    ctl.announce(f"Deleting messages from {queue} in vhost {ctl.vhost} ...")
    _transfer(ctl, "delete_messages", queue, choice, delayed=delayed)


def replay_dead_letters(
    ctl: CtlSession,
    queue: str,
    *ids: str,
    search: str | None = None,
    header: str | None = None,
    routing_key: str | None = None,
    state: str | None = None,
    reason: str | None = None,
    source: str | None = None,
    count: str | None = None,
    all_: bool = False,
) -> None:
    """Move dead letters back to where they died: by id, those that match, or --all."""
    matching = _criteria(search, header, routing_key, state, reason, source)
    choice = _choice(ids, matching, count, all_)
    ctl.announce(f"Replaying dead letters from {queue} in vhost {ctl.vhost} ...")
    _transfer(ctl, "replay", queue, choice)


def _criteria(*values: str | None) -> Row:
    """Those that are given."""
    named = zip(_CRITERIA, values, strict=True)
    return {name: value for name, value in named if value is not None}


def _count_of(text: str) -> int:
    if (count := integer(text, "the count")) < 1:
        raise usage_error("the count must be at least 1")
    return count


def _choice(
    ids: tuple[str, ...], matching: Row, count: str | None, is_all: bool, after: str | None = None
) -> Row:
    """A script's empty variable must not turn into every message, so that takes `--all`."""
    for name, value in (matching | {"count": count, "after": after}).items():
        if value is not None and not value.strip():
            option = f"--{name.replace('_', '-')}"
            raise usage_error(f"{option} is empty: give it a value, or leave it out")
    if [bool(ids), bool(matching), is_all].count(True) != 1:
        raise usage_error("give either the ids of messages, or what they must match, or --all")
    if ids and (count or after):
        raise usage_error(f"--{'count' if count else 'after'} does not go with ids")
    if ids:
        return {"ids": list(ids)}
    return {
        "matching": matching,
        "count": _count_of(count) if count else None,
        "after": after or "",
        "seconds": _CALL_SECONDS,
    }


def _call(ctl: CtlSession, action: str, queue: str, **arguments: object) -> Any:
    answer = ctl.call(action, vhost=ctl.vhost, name=queue, **arguments)
    for problem in answer["problems"]:
        ctl.warn(problem)
    return answer


def _transfer(ctl: CtlSession, action: str, queue: str, choice: Row, **arguments: object) -> None:
    """Calls until all is done, and however that ends, tells what has been done."""
    counts: Counter[tuple[str, str | None, str]] = Counter()
    is_whole = True
    try:
        with ctl.progress("Working") as update, Interruption(ctl) as interruption:
            while True:
                report = _call(ctl, action, queue, choice=choice, **arguments)
                is_whole &= not (report["skipped"] or report["in_doubt"] or report["problems"])
                for group in report["outcomes"]:
                    counts[group["outcome"], group["queue"], group["text"]] += group["messages"]
                if not report["next"]:
                    break
                choice["after"] = report["next"]
                if choice["count"]:
                    choice["count"] -= sum(group["messages"] for group in report["outcomes"])
                if interruption.is_asked:
                    raise interrupted(
                        f"interrupted before the end. {_how_to_go_on(action, choice)}"
                    )
                update(f"Working: {counts.total():,} messages so far")
    except KeyboardInterrupt:
        raise interrupted(f"interrupted without waiting for the node. {_UNCOUNTED}") from None
    except OutcomeUnknownError as error:
        raise OutcomeUnknownError(f"{error}. {_UNCOUNTED}") from error
    finally:
        rows = [
            {"messages": count, "outcome": outcome, "queue": to, "text": text}
            for (outcome, to, text), count in counts.items()
        ]
        if rows:
            ctl.show_rows(rows, list(rows[0]))
    if not is_whole:
        raise failure("not every message could be dealt with")
    if not rows:
        ctl.conclude("No message matches")


def _how_to_go_on(action: str, choice: Row) -> str:
    # A copy leaves its messages where they are, so a second run would copy them again.
    options = [f"--after {choice['after']}"] if action == "copy_messages" else []
    options += [f"--count {choice['count']}"] if choice["count"] else []
    again = f"run it again with {' '.join(options)}" if options else "run it again"
    return f"Nothing more was done than is listed. For the rest, {again}"


VERBS: Final = (
    browse,
    download_message,
    list_dead_letters,
    move_messages,
    copy_messages,
    delete_messages,
    replay_dead_letters,
)
