"""This node's view of the others: who is reachable, and ordered delivery to those who are."""

from collections.abc import Callable
from enum import Enum, IntEnum
from typing import Protocol

from warrenmq.runtime import Clock


class Reach(Enum):
    UP = "up"
    # Silent, or not tried yet: it may well be running.
    SUSPECT = "suspect"
    # It refused a connection or said that it stopped, so its boot is over.
    DEAD = "dead"


class Topic(IntEnum):
    """Which part of the receiving node a payload is for. Order holds within a topic."""

    CATALOG = 1
    MEMBERSHIP = 2
    ADMIN = 3
    TO_LEADER = 4
    FROM_LEADER = 5
    REPLICATION = 6
    REPLIES = 7
    ALARMS = 8
    CONNECTIONS = 9


class Wire(Protocol):
    def send(self, node: str, topic: int, payload: bytes) -> None: ...


class Peers:
    """Fed by the links, or by the simulator.

    While a node is `UP`, what is sent to it arrives whole and in order. Anything sent may be lost
    when the link ends, and then both sides see it end before they see the next one begin.
    """

    def __init__(self, name: str, boot: int, clock: Clock, wire: Wire) -> None:
        self.name = name
        # Random, from 1 to 2**62, and new each time the broker starts.
        self.boot = boot
        self._clock = clock
        self._wire = wire
        self._started_ms = clock.now_ms()
        self._boots = {name: boot}
        self._dead: set[str] = set()
        self._lost_ms: dict[str, int] = {}
        self._handlers: dict[int, Callable[[str, bytes], None]] = {}
        self._watchers: list[Callable[[str], None]] = []

    def is_up(self, node: str) -> bool:
        return node in self._boots

    def reach(self, node: str) -> Reach:
        if node in self._boots:
            return Reach.UP
        return Reach.DEAD if node in self._dead else Reach.SUSPECT

    def boot_of(self, node: str) -> int:
        """The boot of a node that is up, else 0."""
        return self._boots.get(node, 0)

    def down_for_ms(self, node: str) -> int:
        if node in self._boots:
            return 0
        return self._clock.now_ms() - self._lost_ms.get(node, self._started_ms)

    def send(self, node: str, topic: Topic, payload: bytes) -> None:
        """Send to another node; dropped unless it is up."""
        if node in self._boots:
            self._wire.send(node, topic, payload)

    def listen(self, topic: Topic, handler: Callable[[str, bytes], None]) -> None:
        self._handlers[topic] = handler

    def watch(self, watcher: Callable[[str], None]) -> None:
        """Call `watcher` with a node's name whenever its reach has changed."""
        self._watchers.append(watcher)

    def received(self, node: str, topic: int, payload: bytes) -> None:
        handler = self._handlers.get(topic)
        if handler is not None:
            handler(node, payload)

    def link_up(self, node: str, boot: int) -> None:
        if node in self._boots:
            self.link_down(node, dead=False)
        self._boots[node] = boot
        self._dead.discard(node)
        self._announce(node)

    def link_down(self, node: str, dead: bool) -> None:
        """The link ended, or an attempt to make one failed."""
        before = self.reach(node)
        if self._boots.pop(node, None) is not None:
            self._lost_ms[node] = self._clock.now_ms()
        if dead:
            self._dead.add(node)
        else:
            self._dead.discard(node)
        if self.reach(node) is not before:
            self._announce(node)

    def _announce(self, node: str) -> None:
        for watcher in self._watchers:
            watcher(node)
