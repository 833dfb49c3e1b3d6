"""Detects that this node's disk has hung, and exchanges that news with the other nodes."""

# Interpreted: it looks once a second.

import logging
from collections.abc import Callable
from typing import Final, final

from warrenmq.core.log.storage import Storage
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.members.placing import Placer
from warrenmq.core.runtime import Runtime

# The disk is probed this often, so that an idle node finds out before it is given a queue.
CHECK_MS: Final = 1_000
# A probe that is unanswered at this many checks means a hung disk: as long as a leader waits for a
# mirror. Checks are counted instead of time, so that a stall of the loop is not blamed on the disk.
CHECKS_MAX: Final = 4

_HUNG: Final = b"hung"

logger = logging.getLogger(__name__)


@final
class DiskWatch:
    """Keeps `placer.hung` up to date, and calls `on_change` with the name of each node concerned.

    Release 0.1.0 ignores the topic. It may then hand a queue to a hung node, which hands it on.
    """

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        placer: Placer,
        storage: Storage,
        on_change: Callable[[str], None],
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._placer = placer
        self._storage = storage
        self._on_change = on_change
        self._is_probing = False
        self._checks = 0
        self._linked: set[str] = set()
        peers.listen(Topic.DISKS, self._received)
        peers.watch(self._reach_changed)
        runtime.call_later(CHECK_MS, self._check)

    def _check(self) -> None:
        self._runtime.call_later(CHECK_MS, self._check)
        for node in self._placer.hung:
            self._placer.hung[node] += CHECK_MS
        if not self._is_probing:
            self._is_probing = True
            self._checks = 0
            self._storage.probe_disk(self._answered)
            return
        self._checks += 1
        if self._checks == CHECKS_MAX:
            self._announce(True)

    def _answered(self) -> None:
        self._is_probing = False
        # Only a probe that was answered in time ends it, or a crawling disk would come and go.
        if self._checks < CHECKS_MAX:
            self._announce(False)

    def _announce(self, is_hung: bool) -> None:
        if self._note(self._peers.name, is_hung):
            for node in sorted(self._linked):
                self._peers.send(node, Topic.DISKS, _HUNG if is_hung else b"")

    def _received(self, node: str, payload: bytes) -> None:
        self._note(node, payload == _HUNG)

    def _reach_changed(self, node: str) -> None:
        if self._peers.is_up(node):
            self._linked.add(node)
            if self._peers.name in self._placer.hung:
                self._peers.send(node, Topic.DISKS, _HUNG)
        else:
            self._linked.discard(node)
            self._placer.hung.pop(node, None)

    def _note(self, node: str, is_hung: bool) -> bool:
        hung = self._placer.hung
        if is_hung == (node in hung):
            return False
        if is_hung:
            hung[node] = 0
            logger.error("the disk of %s does not answer: its queues move where they can", node)
        else:
            del hung[node]
            logger.info("the disk of %s answers again", node)
        self._on_change(node)
        return True
