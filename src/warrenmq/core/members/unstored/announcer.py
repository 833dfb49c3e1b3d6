"""Sends this node's announcements, and tells when its peers have applied them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.members.messages import Announcement, send
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.submitter import CHANGE_TIMEOUT_MS
from warrenmq.core.runtime import Deferred, Runtime


@dataclass(slots=True)
class _Waiter:
    number: int
    deadline_ms: int
    done: Callable[[bool], None]
    # Whether a member's link ended before it had answered.
    was_missed: bool = False


class Announcer:
    def __init__(self, runtime: Runtime, peers: Peers, catalog: Catalog) -> None:
        self._runtime = runtime
        self._peers = peers
        self._catalog = catalog
        self._number = 0
        # For each peer that is up, the last announcement that it has applied.
        self._applied: dict[str, int] = {}
        self._waiters: deque[_Waiter] = deque()
        self._expiry = Deferred(runtime, self._review)

    def has_announced(self) -> bool:
        return self._number > 0

    def unanswered(self) -> int:
        """How many announcements the slowest peer has yet to apply."""
        return self._number - min(self._applied.values(), default=self._number)

    def announce(self, added: list[tuple[Queue, Placement]], removed: list[int]) -> None:
        self._number += 1
        announcement = Announcement(self._number, self._catalog.version, added, removed)
        send(self._peers, list(self._applied), announcement)

    def when_applied(self, done: Callable[[bool], None]) -> None:
        """`done` is told whether every member that was up has all that was announced so far."""
        deadline_ms = self._runtime.clock.now_ms() + CHANGE_TIMEOUT_MS
        self._waiters.append(_Waiter(self._number, deadline_ms, done))
        self._review()

    def on_applied(self, node: str, number: int) -> None:
        self._applied[node] = number
        self._review()

    def on_link(self, node: str, queues: list[tuple[Queue, Placement]]) -> None:
        self._applied[node] = self._number
        # Until then there is nothing to put right, and the peer may be of release 0.1.0.
        if self.has_announced():
            whole = Announcement(self._number, self._catalog.version, queues, [], is_whole=True)
            send(self._peers, [node], whole)

    def on_link_lost(self, node: str) -> None:
        applied = self._applied.pop(node, self._number)
        for waiter in self._waiters:
            if waiter.number > applied and node in self._catalog.members:
                waiter.was_missed = True
        self._review()

    def _review(self) -> None:
        members, now_ms = self._catalog.members, self._runtime.clock.now_ms()
        numbers = [number for node, number in self._applied.items() if node in members]
        applied = min(numbers, default=self._number)
        while self._waiters:
            waiter = self._waiters[0]
            if waiter.number > applied and now_ms < waiter.deadline_ms:
                self._expiry.request_after(waiter.deadline_ms - now_ms)
                return
            self._waiters.popleft()
            is_everywhere = waiter.number <= applied and not waiter.was_missed
            self._runtime.defer(partial(waiter.done, is_everywhere))
