"""Starts, reads and stops a tail: for `warrenctl`, which may see everything, or for a user."""

import time
from functools import partial
from typing import Final

from msgspec import Struct, convert

from warrenmq.admin.audit import current_actor
from warrenmq.admin.browsing.rows import PAGE_VALUES, content_of, values_in
from warrenmq.admin.reach import Action, Row, on_every_node, running
from warrenmq.admin.requests import authorized
from warrenmq.admin.slices import in_slices, sorted_in_slices
from warrenmq.admin.tail.cursor import TailCursor, decode_cursor, new_cursor
from warrenmq.admin.tail.local import TailEntry, TailPart, end_local_tail, read_local_tail
from warrenmq.admin.values import readable
from warrenmq.core.broker.events.audit import audit
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.tails import TailKey
from warrenmq.core.catalog import checks
from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.errors import AccessRefusedError, PreconditionFailedError, UnsupportedError
from warrenmq.core.message.message import split_address
from warrenmq.core.routing.taps import DELIVER, EXCHANGE, PUBLISH, QUEUE
from warrenmq.server.node import NodeServer

# As in the listings, others see only their own connections.
_SEES_ALL_CLIENTS: Final = {"administrator", "monitoring"}


class TailPage(Struct):
    """What has passed since the read before."""

    messages: list[Row] = []
    # They came faster than they were read.
    skipped: int = 0
    # The user may not read their topic or their queue.
    withheld: int = 0
    # Nodes that were not watched for some of that time, so that what passed there is unknown.
    unwatched: list[str] = []
    # For the next read. None once the tail has ended, by its "seconds" or its "count".
    cursor: str | None = None
    ended_by: str | None = None


class TailReader:
    """Keeps nothing between calls. With a `session`, each call checks its user's permissions."""

    def __init__(
        self,
        node: NodeServer,
        vhost: str,
        kind: str,
        name: str,
        session: VhostSession | None = None,
    ) -> None:
        if kind not in (QUEUE, EXCHANGE):
            raise PreconditionFailedError(f"a queue or an exchange can be tailed, not a '{kind}'")
        self._node = node
        self._catalog = running(node).catalog
        self._vhost, self._kind = vhost, kind
        self._name = "" if (kind, name) == (EXCHANGE, "amq.default") else name
        self._session = session

    async def start(self, seconds: int, count: int, body_bytes: int) -> TailPage:
        """By its answer, every node that is up is watching."""
        return await self._read(new_cursor(seconds, count, body_bytes))

    async def read(self, cursor: str) -> TailPage:
        return await self._read(decode_cursor(cursor))

    async def stop(self, cursor: str) -> None:
        await self._end(decode_cursor(cursor))

    async def _read(self, cursor: TailCursor) -> TailPage:
        await authorized(self._check)
        is_time_up = time.time() >= cursor.ends_at
        page = TailPage()
        entries = await self._collect(cursor, page)
        values = 0
        async for node, entry in in_slices(await sorted_in_slices(entries, _time_of)):
            if not cursor.remaining:
                break
            if not await self._may_see(entry):
                page.withheld += 1
            elif values >= PAGE_VALUES:
                page.skipped += 1
            else:
                page.messages.append(self._row(node, entry))
                values += values_in(page.messages[-1])
                cursor.remaining -= 1
        if cursor.remaining and not is_time_up:
            page.cursor = cursor.encode()
        else:
            page.ended_by = "seconds" if cursor.remaining else "count"
            await self._end(cursor)
        return page

    async def _collect(self, cursor: TailCursor, page: TailPage) -> list[tuple[str, TailEntry]]:
        """Moves `cursor` on, and notes in `page` what is missing."""
        answers = await on_every_node(
            self._node, read_local_tail, key=self._key(cursor), body_bytes=cursor.body_bytes
        )
        before, cursor.seen = cursor.seen, {}
        entries: list[tuple[str, TailEntry]] = []
        for node, answer in answers.items():
            part = None if answer is None else convert(answer, TailPart)
            if part is not None and part.refusal and not before:
                await self._end(cursor)
                raise PreconditionFailedError(f"on {node}, {part.refusal}")
            if part is None or part.refusal:
                page.unwatched.append(node)
                continue
            if part.id in before:
                # This also counts what was in an answer that never reached the reader.
                page.skipped += max(0, part.seen - before[part.id] - len(part.entries))
            elif before:
                page.unwatched.append(node)
            cursor.seen[part.id] = part.seen
            entries += [(node, entry) for entry in part.entries]
        # Here and not in `start`, as a cursor that is old or made up begins a tail too.
        if cursor.seen and not cursor.seen.keys() & before.keys():
            subject: Row = {"vhost": self._vhost, "kind": self._kind, "name": self._name}
            audit("tail.started", current_actor.get(), subject)
        return entries

    async def _end(self, cursor: TailCursor) -> None:
        if self._catalog.level >= LEVEL_0_2:
            await on_every_node(self._node, end_local_tail, key=self._key(cursor))

    def _key(self, cursor: TailCursor) -> TailKey:
        return current_actor.get().user, cursor.id, self._vhost, self._kind, self._name

    def _check(self) -> None:
        catalog, session = self._catalog, self._session
        if catalog.level < LEVEL_0_2:
            raise UnsupportedError(f"tailing needs {NEEDS_UPGRADE}")
        checks.require_vhost(catalog, self._vhost)
        if session is not None:
            session.check("read", self._kind, self._name)
        if self._kind == EXCHANGE:
            checks.require_exchange(catalog, self._vhost, self._name)
        elif session is None:
            checks.require_queue(catalog, self._vhost, self._name)
        else:
            session.find_queue(self._name)

    async def _may_see(self, entry: TailEntry) -> bool:
        if self._session is None:
            return True
        if self._kind == QUEUE:
            return not entry.is_exclusive
        try:
            await authorized(partial(self._check_entry, self._session, entry))
        except AccessRefusedError:
            return False
        return True

    def _check_entry(self, session: VhostSession, entry: TailEntry) -> None:
        """An exchange's tail shows what the user could have got by binding a queue to it."""
        key = split_address(entry.address)[1]
        if self._name:
            session.check_topic("read", self._name, key)
            return
        # Nothing can be bound to the default exchange, whose messages are private to their queues.
        # One that reached none may be a direct reply, or the dead letter of any queue.
        if entry.is_exclusive or entry.more_queues or not entry.queues:
            raise AccessRefusedError("not all its queues are known to be open to the user")
        for name in {readable(key), *entry.queues}:
            session.check("read", QUEUE, name)

    def _row(self, node: str, entry: TailEntry) -> Row:
        row: Row = {"timestamp": entry.wall_ms, "event": entry.event, "node": node}
        row |= {"queues": entry.queues, "more_queues": entry.more_queues}
        if entry.event == DELIVER:
            row["redelivered"] = entry.redelivered
        user = self._session.principal if self._session else None
        sees_client = not user or user.name == entry.user or _SEES_ALL_CLIENTS & {*user.tags}
        if entry.event in (PUBLISH, DELIVER) and sees_client:
            row |= {"user": entry.user, "connection": entry.connection, "channel": entry.channel}
        return row | content_of(entry.address, entry.properties, entry.body, entry.body_bytes)


def _time_of(found: tuple[str, TailEntry]) -> int:
    return found[1].wall_ms


async def start_tail(
    node: NodeServer, vhost: str, kind: str, name: str, seconds: int, count: int, truncate: int
) -> TailPage:
    return await TailReader(node, vhost, kind, name).start(seconds, count, truncate)


async def read_tail(node: NodeServer, vhost: str, kind: str, name: str, cursor: str) -> TailPage:
    return await TailReader(node, vhost, kind, name).read(cursor)


async def stop_tail(node: NodeServer, vhost: str, kind: str, name: str, cursor: str) -> None:
    await TailReader(node, vhost, kind, name).stop(cursor)


ACTIONS: Final[tuple[Action, ...]] = (start_tail, read_tail, stop_tail)
