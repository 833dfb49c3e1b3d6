"""Keeps the other nodes' unstored queues in this node's catalog."""

from collections import deque
from collections.abc import Callable
from typing import Final

from warrenmq.core.catalog.actors import INTERNAL
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.members.endings import ABANDON_AFTER_MS
from warrenmq.core.members.messages import Announcement, AnnouncementApplied, send
from warrenmq.core.members.own_changes import OwnChanges
from warrenmq.core.members.peers import Peers
from warrenmq.core.runtime import Deferred, Runtime

# How often a node that is down, and whose queues are still held, is looked at.
_SWEEP_MS: Final = 1_000


class OthersQueues:
    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        own_changes: OwnChanges,
        is_current: Callable[[], bool],
    ) -> None:
        self._peers = peers
        self._catalog = catalog
        self._own_changes = own_changes
        self._is_current = is_current
        # By sender, the announcements that wait for this node's catalog to catch up.
        self._waiting: dict[str, deque[Announcement]] = {}
        self._next_apply = Deferred(runtime, self._apply_waiting)
        self._prompt_sweep = Deferred(runtime, self._sweep)
        self._late_sweep = Deferred(runtime, self._sweep)
        catalog.watch(self._catalog_changed)
        peers.watch_endings(self._sweep_soon)

    def on_announcement(self, node: str, announcement: Announcement) -> None:
        self._waiting.setdefault(node, deque()).append(announcement)
        self._next_apply.request()

    def on_reach(self, node: str) -> None:
        # The next link begins with the node's whole set.
        self._waiting.pop(node, None)
        self._sweep_soon(node)

    def _catalog_changed(self, _: list[Change]) -> None:
        if self._waiting:
            self._next_apply.request()

    def _apply_waiting(self) -> None:
        for node in list(self._waiting):
            waiting, last = self._waiting.pop(node), None
            while waiting and waiting[0].version <= self._catalog.version:
                last = waiting.popleft()
                self._apply(node, last)
            if waiting:
                self._waiting[node] = waiting
            if last is not None:
                send(self._peers, [node], AnnouncementApplied(last.number))

    def _apply(self, node: str, announcement: Announcement) -> None:
        removed = announcement.removed
        if announcement.is_whole:
            kept = {queue.id for queue, _ in announcement.added}
            boot = self._peers.boot_of(node)
            removed = [
                queue.id
                for queue in self._catalog.unstored_queues()
                if queue.owner is not None
                and (queue.owner.node, queue.owner.boot) == (node, boot)
                and queue.id not in kept
            ]
        self._catalog.change_unstored(announcement.added, removed)

    def _sweep_soon(self, _node: str) -> None:
        if self._catalog.unstored_queues():
            self._prompt_sweep.request()

    def _sweep(self) -> None:
        """Drop the queues of nodes that have gone without storing them."""
        peers = self._peers
        gone: list[Queue] = []
        for queue in self._catalog.unstored_queues():
            assert queue.owner is not None
            node = queue.owner.node
            if peers.boot_of(node) == queue.owner.boot:
                continue
            is_given_up = peers.has_ended(node) or peers.down_for_ms(node) >= ABANDON_AFTER_MS
            # A node that is itself cut off cannot tell.
            if peers.is_up(node) or (is_given_up and self._is_current()):
                gone.append(queue)
                if self._is_first_besides(node):
                    self._own_changes.report(INTERNAL, [(queue, None)])
            else:
                self._late_sweep.request_after(_SWEEP_MS)
        self._catalog.change_unstored([], [queue.id for queue in gone])

    def _is_first_besides(self, owner: str) -> bool:
        up = [node for node in self._catalog.members if node != owner and self._peers.is_up(node)]
        return min(up, default=None) == self._peers.name
