"""`warrenctl`'s verbs for the messages in a queue."""

from collections import Counter
from collections.abc import Iterator
from itertools import count as numbers
from pathlib import Path
from typing import Any, Final

from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, failure, integer, usage_error

_COLUMNS: Final = ("id", "state", "routing_key", "payload_bytes", "payload")
# Of each body in a table. JSON has the node's longer default.
_SHOWN_BYTES: Final = 200
_PAGE_MESSAGES: Final = 1_000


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
    with ctl.progress("Searching") as update:
        while len(rows) < wanted:
            limit = min(wanted - len(rows), _PAGE_MESSAGES)
            page = _call(ctl, "browse", queue, after=after, limit=limit, **request)
            rows += page["messages"]
            examined += page["examined"]
            update(f"Searching: {examined:,} messages so far")
            if not (after := page["next"]):
                break
    ctl.show_rows(rows, list(rows[0]) if rows and ctl.wants_json else _COLUMNS)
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
    with ctl.progress("Counting"):
        while after is not None:
            part = _call(ctl, "dead_letter_groups", queue, after=after)
            counts.update({(g["reason"], g["source"]): g["messages"] for g in part["groups"]})
            after = part["next"]
    rows = [{"reason": why, "source": at, "messages": n} for (why, at), n in counts.most_common()]
    ctl.show_rows(rows, ["reason", "source", "messages"])


def move_messages(
    ctl: CtlSession,
    queue: str,
    destination: str,
    *ids: str,
    search: str = "",
    header: str = "",
    routing_key: str = "",
    reason: str = "",
    source: str = "",
    count: str = "",
    all_: bool = False,
) -> None:
    """Move messages to another queue: those with these ids, those that match, or --all."""
    choice = _choice(ids, _criteria(search, header, routing_key, "", reason, source), count, all_)
    ctl.announce(f"Moving messages from {queue} to {destination} in vhost {ctl.vhost} ...")
    _show_outcomes(ctl, _reports(ctl, "move_messages", queue, choice, to=destination))


def copy_messages(
    ctl: CtlSession,
    queue: str,
    destination: str,
    *ids: str,
    search: str = "",
    header: str = "",
    routing_key: str = "",
    reason: str = "",
    source: str = "",
    count: str = "",
    all_: bool = False,
) -> None:
    """Copy messages to another queue: those with these ids, those that match, or --all."""
    choice = _choice(ids, _criteria(search, header, routing_key, "", reason, source), count, all_)
    ctl.announce(f"Copying messages from {queue} to {destination} in vhost {ctl.vhost} ...")
    _show_outcomes(ctl, _reports(ctl, "copy_messages", queue, choice, to=destination))


def delete_messages(
    ctl: CtlSession,
    queue: str,
    *ids: str,
    search: str = "",
    header: str = "",
    routing_key: str = "",
    reason: str = "",
    source: str = "",
    count: str = "",
    all_: bool = False,
    delayed: bool = False,
) -> None:
    """Delete messages for good: those with these ids, those that match, or --all."""
    choice = _choice(ids, _criteria(search, header, routing_key, "", reason, source), count, all_)
    ctl.announce(f"Deleting messages from {queue} in vhost {ctl.vhost} ...")
    _show_outcomes(ctl, _reports(ctl, "delete_messages", queue, choice, delayed=delayed))


def replay_dead_letters(
    ctl: CtlSession,
    queue: str,
    *ids: str,
    search: str = "",
    header: str = "",
    routing_key: str = "",
    reason: str = "",
    source: str = "",
    count: str = "",
    all_: bool = False,
) -> None:
    """Move dead letters back to where they died: by id, those that match, or --all."""
    choice = _choice(ids, _criteria(search, header, routing_key, "", reason, source), count, all_)
    ctl.announce(f"Replaying dead letters from {queue} in vhost {ctl.vhost} ...")
    _show_outcomes(ctl, _reports(ctl, "replay", queue, choice))


def _criteria(
    search: str, header: str, routing_key: str, state: str, reason: str, source: str
) -> Row:
    given = {
        "search": search,
        "header": header,
        "routing_key": routing_key,
        "state": state,
        "reason": reason,
        "source": source,
    }
    return {name: value for name, value in given.items() if value}


def _count_of(text: str) -> int:
    if (count := integer(text, "the count")) < 1:
        raise usage_error("the count must be at least 1")
    return count


def _choice(ids: tuple[str, ...], matching: Row, count: str, is_all: bool) -> Row:
    """A script's empty variable must not turn into every message, so that takes `--all`."""
    if [bool(ids), bool(matching), is_all].count(True) != 1 or (ids and count):
        raise usage_error("give either the ids of messages, or what they must match, or --all")
    if ids:
        return {"ids": list(ids)}
    return {"matching": matching, "count": _count_of(count) if count else None}


def _call(ctl: CtlSession, action: str, queue: str, **arguments: object) -> Any:
    answer = ctl.call(action, vhost=ctl.vhost, name=queue, **arguments)
    for problem in answer["problems"]:
        ctl.warn(problem)
    return answer


def _reports(
    ctl: CtlSession, action: str, queue: str, choice: Row, **arguments: object
) -> Iterator[Row]:
    with ctl.progress("Working"):
        while True:
            yield (report := _call(ctl, action, queue, choice=choice, **arguments))
            if not report["next"]:
                return
            choice["after"] = report["next"]
            if choice["count"]:
                choice["count"] -= sum(group["messages"] for group in report["outcomes"])


def _show_outcomes(ctl: CtlSession, reports: Iterator[Row]) -> None:
    counts: Counter[tuple[str, str | None, str]] = Counter()
    is_whole = True
    try:
        for report in reports:
            is_whole &= not (report["skipped"] or report["in_doubt"] or report["problems"])
            for group in report["outcomes"]:
                counts[group["outcome"], group["queue"], group["text"]] += group["messages"]
    finally:
        # What was done before a failure must still be told.
        rows = [
            {"messages": count, "outcome": outcome, "queue": queue, "text": text}
            for (outcome, queue, text), count in counts.items()
        ]
        if rows:
            ctl.show_rows(rows, list(rows[0]))
    if not is_whole:
        raise failure("not every message could be dealt with")
    if not rows:
        ctl.conclude("No message matches")


VERBS: Final = (
    browse,
    download_message,
    list_dead_letters,
    move_messages,
    copy_messages,
    delete_messages,
    replay_dead_letters,
)
