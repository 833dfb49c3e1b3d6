"""The actions that read a queue's messages. None changes a flag, a count or the order."""

import time
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Final

from warrenmq.admin.browsing.rows import PAGE_VALUES, row_of, values_in
from warrenmq.admin.browsing.source import Position, Source
from warrenmq.admin.reach import Row, outcome, running
from warrenmq.admin.slices import in_slices
from warrenmq.core.errors import NotFoundError, PreconditionFailedError
from warrenmq.core.forwarding.browsing.records import Criteria, Found, Search
from warrenmq.core.forwarding.browsing.search import ANSWER_BYTES
from warrenmq.core.log.bodies.store import PIECE_BYTES
from warrenmq.server.node import NodeServer

PAGE_MESSAGES: Final = 20
PAGE_MESSAGES_MAX: Final = 1_000
PREVIEW_BYTES: Final = 50_000
# A call ends early, and says where to go on, after this long or with this many groups.
_CALL_SECONDS: Final = 2.0
_GROUPS_MAX: Final = 1_000


async def browse(
    node: NodeServer,
    vhost: str,
    name: str,
    matching: Criteria,
    after: str = "",
    limit: int = PAGE_MESSAGES,
    truncate: int = PREVIEW_BYTES,
    delayed: bool = False,
) -> Row:
    """A page, oldest first. It may be short or empty although `next` says that there is more."""
    if not 1 <= limit <= PAGE_MESSAGES_MAX:
        raise PreconditionFailedError(f"the limit must be from 1 to {PAGE_MESSAGES_MAX}")
    if not 0 <= truncate <= PIECE_BYTES:
        raise PreconditionFailedError(f"truncate must be from 0 to {PIECE_BYTES} bytes")
    source = Source(running(node), vhost, name, delayed)
    source.check(matching)
    position: Position | None = source.position_of(after)
    deadline = time.monotonic() + _CALL_SECONDS
    rows: list[Row] = []
    examined = weight = values = 0
    while position and len(rows) < limit and weight < ANSWER_BYTES and values < PAGE_VALUES:
        partition = position.partition
        search = Search(matching, limit - len(rows), truncate)
        found, position = await source.search(position, search)
        examined += found.examined
        async for message in in_slices(found.messages):
            if values >= PAGE_VALUES:
                position = Position(partition, message.id - 1)
                break
            rows.append(row_of(source.name_of(Position(partition, message.id)), message))
            weight += len(message.properties) + len(message.body)
            values += values_in(rows[-1])
        if time.monotonic() > deadline:
            break
    return {
        "messages": rows,
        "examined": examined,
        "problems": source.problems,
        # A later page also shows what has arrived meanwhile.
        "next": position and source.name_of(replace(position, through_id=0)),
    }


async def dead_letter_groups(node: NodeServer, vhost: str, name: str, after: str = "") -> Row:
    """Counts by why and where each message last died. The caller adds those from `next` on."""
    source = Source(running(node), vhost, name)
    position: Position | None = source.position_of(after)
    deadline = time.monotonic() + _CALL_SECONDS
    counts: Counter[tuple[str, str]] = Counter()
    while position and len(counts) < _GROUPS_MAX and time.monotonic() < deadline:
        found, position = await source.search(position, Search(Criteria(), counts_deaths=True))
        counts.update({(reason, queue): count for reason, queue, count in found.deaths})
    others = counts.pop(("", ""), 0)
    return {
        "groups": [
            {"reason": reason, "source": queue, "messages": count}
            for (reason, queue), count in counts.most_common()
        ],
        "others": others,
        "problems": source.problems,
        "next": position and source.name_of(position),
    }


async def body_piece(
    node: NodeServer, vhost: str, name: str, message: str, number: int, delayed: bool = False
) -> tuple[bytes, bool]:
    """A mebibyte of a message's body, and whether there is more."""
    source = Source(running(node), vhost, name, delayed)
    at = source.message_at(message)
    if not 0 <= number < PIECE_BYTES:
        raise PreconditionFailedError("that is no piece of a message")
    search = Search(Criteria(), 1, PIECE_BYTES, number, after_id=at.id - 1, through_id=at.id)
    found: Found = await outcome(partial(source.parts[at.partition].browse, search))
    if not found.messages:
        raise NotFoundError(f"message {message} is no longer there")
    return found.messages[0].body, (number + 1) * PIECE_BYTES < found.messages[0].size


ACTIONS: Final = (browse, dead_letter_groups, body_piece)
