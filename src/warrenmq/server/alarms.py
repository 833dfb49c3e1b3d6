"""Resource alarms. One on any reachable node blocks publishers on all, as any may publish to it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.runtime import Clock
from warrenmq.server.resources import Resources

log = logging.getLogger(__name__)

# A fast publisher adds a few hundred MiB between two looks.
CHECK_EVERY_MS: Final = 250


class Alarms:
    def __init__(
        self,
        clock: Clock,
        peers: Peers,
        resources: Resources,
        set_blocked: Callable[[str | None], None],
        set_disk_low: Callable[[bool], None],
        publish_event: Callable[[str, dict[str, object]], None],
    ) -> None:
        self.by_node: dict[str, tuple[str, ...]] = {}
        self._clock = clock
        self._peers = peers
        self._resources = resources
        self._set_blocked = set_blocked
        self._set_disk_low = set_disk_low
        self._publish_event = publish_event
        self._linked: set[str] = set()
        peers.listen(Topic.ALARMS, self._received)
        peers.watch(self._reach_changed)
        self._check_regularly()

    def _check_regularly(self) -> None:
        self._clock.call_later(CHECK_EVERY_MS, self._check_regularly)
        # Out of file descriptors, say. The alarms stay as they are until the next look.
        with suppress(OSError):
            self.check()
            self._resources.reserve.take_if_due()

    def check(self) -> None:
        """Raise or clear this node's alarms now."""
        shortages = self._resources.shortages()
        before = self.by_node.get(self._peers.name, ())
        if self._note(self._peers.name, shortages):
            for source in sorted({*before} ^ {*shortages}):
                key = "alarm.set" if source in shortages else "alarm.cleared"
                self._publish_event(key, {"source": source, "node": self._peers.name})
            self._set_disk_low("disk" in shortages)
            for node in self._linked:
                self._tell(node)

    def _tell(self, node: str) -> None:
        shortages = self.by_node.get(self._peers.name, ())
        self._peers.send(node, Topic.ALARMS, " ".join(shortages).encode())

    def _received(self, node: str, payload: bytes) -> None:
        self._note(node, tuple(payload.decode().split()))

    def _reach_changed(self, node: str) -> None:
        if self._peers.is_up(node):
            self._linked.add(node)
            self._tell(node)
        else:
            self._linked.discard(node)
            self._note(node, ())

    def _note(self, node: str, shortages: tuple[str, ...]) -> bool:
        if shortages == self.by_node.get(node, ()):
            return False
        if shortages:
            self.by_node[node] = shortages
            log.warning("%s is low on %s: publishers are blocked", node, " and ".join(shortages))
        else:
            del self.by_node[node]
            log.info("the alarm on %s has cleared", node)
        everywhere = sorted({name for names in self.by_node.values() for name in names})
        self._set_blocked(f"low on {' & '.join(everywhere)}" if everywhere else None)
        return True
