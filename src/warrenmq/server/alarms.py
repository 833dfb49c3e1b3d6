"""Resource alarms.

One for memory or disk, on any reachable node, blocks publishers on all, as any may publish to it.
One for file descriptors blocks nobody, and as in RabbitMQ only its own node reports it.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.runtime import Clock
from warrenmq.server import descriptors
from warrenmq.server.resources import Resources

log = logging.getLogger(__name__)

# A fast publisher adds a few hundred MiB between two looks.
CHECK_EVERY_MS: Final = 250
# Clients that come and go at the limit would otherwise raise and clear the alarm at every look.
DESCRIPTOR_ALARM_HOLD_MS: Final = 2_000
DESCRIPTORS: Final = "file_descriptors"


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
        self._watchers: list[Callable[[tuple[str, ...]], None]] = []
        self.is_out_of_descriptors = False
        self._out_of_descriptors_at_ms = 0
        peers.listen(Topic.ALARMS, self._received)
        peers.watch(self._reach_changed)
        self._check_regularly()

    def watch_own(self, watcher: Callable[[tuple[str, ...]], None]) -> None:
        """Call `watcher` with this node's alarms: now, and whenever they have changed."""
        self._watchers.append(watcher)
        self._announce()

    def _announce(self) -> None:
        for watcher in self._watchers:
            watcher(self.in_force().get(self._peers.name, ()))

    def _check_regularly(self) -> None:
        self._clock.call_later(CHECK_EVERY_MS, self._check_regularly)
        was_out = self.is_out_of_descriptors
        self._check_descriptors()
        if self.is_out_of_descriptors != was_out:
            self._announce()
        # Out of file descriptors, say. The other alarms stay as they are until the next look.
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
            self._announce()
            self._set_disk_low("disk" in shortages)
            for node in self._linked:
                self._tell(node)

    def in_force(self) -> dict[str, tuple[str, ...]]:
        """Those of `by_node`, which block publishers, and this node's own for file descriptors."""
        if not self.is_out_of_descriptors:
            return self.by_node
        name = self._peers.name
        return self.by_node | {name: (*self.by_node.get(name, ()), DESCRIPTORS)}

    def _check_descriptors(self) -> None:
        now_ms, name = self._clock.now_ms(), self._peers.name
        if descriptors.only_reserved_left():
            if not self.is_out_of_descriptors:
                log.warning("%s is low on file descriptors: new clients are refused", name)
            self.is_out_of_descriptors, self._out_of_descriptors_at_ms = True, now_ms
        elif (
            self.is_out_of_descriptors
            and now_ms - self._out_of_descriptors_at_ms >= DESCRIPTOR_ALARM_HOLD_MS
        ):
            self.is_out_of_descriptors = False
            log.info("the file descriptor alarm on %s has cleared", name)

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
