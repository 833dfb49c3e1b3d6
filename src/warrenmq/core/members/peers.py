"""This node's view of the others: who is reachable, and ordered delivery to those who are."""

from collections.abc import Callable
from enum import Enum, IntEnum
from typing import Final, Protocol

from msgspec import Struct, msgpack

from warrenmq.core.members.endings import Endings
from warrenmq.core.runtime import Clock

# By then a node that was killed has refused a connection, and the others have reported its loss.
_FIRST_DIAL_MS: Final = 1_000


class Reachability(Enum):
    UP = "up"
    # Silent, or not tried yet: it may well be running.
    SUSPECT = "suspect"
    # It refused a connection or said that it stopped. That is enough to fail over, but nothing
    # is given up until `Peers.has_ended`.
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
    DISKS = 10
    HISTORY = 11
    MQTT = 30
    STREAM_CLIENTS = 20


class _Report(Struct):
    """Sent to every peer when it changes. Release 0.1.0 sends none, and ignores the topic."""

    # The other nodes that the sender has links to, and their boots.
    links: dict[str, int]
    stopping: bool = False


class Wire(Protocol):
    def send(self, node: str, topic: int, payload: bytes) -> None:
        """It leaves in the next turn, with whatever else has been sent by then."""

    def send_now(self, node: str, payloads: list[tuple[int, bytes]]) -> None:
        """These leave in one write, each with its topic. It does not call back into `Peers`."""


class Peers:
    """Tracks which nodes are up, and routes payloads by topic. The links or the simulator call it.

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
        self._ending_watchers: list[Callable[[str], None]] = []
        self._endings = Endings(clock, self._announce_ending)
        self._stopping: set[str] = set()
        self._last_boots: dict[str, int] = {}
        self._senders: list[Callable[[], None]] = []
        # During `flush`, what has been sent to each node.
        self._gathered: dict[str, list[tuple[int, bytes]]] | None = None
        self.listen(Topic.MEMBERSHIP, self._take_report)

    def is_up(self, node: str) -> bool:
        return node in self._boots

    def reach(self, node: str) -> Reachability:
        if node in self._boots:
            return Reachability.UP
        return Reachability.DEAD if node in self._dead else Reachability.SUSPECT

    def boot_of(self, node: str) -> int:
        """The boot of a node that is up, else 0."""
        return self._boots.get(node, 0)

    def down_for_ms(self, node: str) -> int:
        if node in self._boots:
            return 0
        return self._clock.now_ms() - self._lost_ms.get(node, self._started_ms)

    def has_ended(self, node: str) -> bool:
        """Whether it has stopped or keeps refusing connections, and no peer has a link to it."""
        return self._endings.has_ended(node)

    def may_end_soon(self, node: str) -> bool:
        """Whether it was lost so recently that, if it was killed, that is yet to be established."""
        if node in self._boots or self.has_ended(node):
            return False
        return self._endings.is_counting_down(node) or self.down_for_ms(node) < _FIRST_DIAL_MS

    def unheard_for_ms(self, node: str) -> int:
        """How long neither this node nor any that it reaches has had a link to it."""
        down_ms, witnessed_ms = self.down_for_ms(node), self._endings.last_witnessed_ms(node)
        if witnessed_ms is None:
            return down_ms
        return min(down_ms, self._clock.now_ms() - witnessed_ms)

    def send(self, node: str, topic: Topic, payload: bytes) -> None:
        """Send to another node; dropped unless it is up."""
        if node not in self._boots:
            return
        if self._gathered is None:
            self._wire.send(node, topic, payload)
        elif node in self._gathered:
            self._gathered[node].append((topic, payload))
        else:
            self._gathered[node] = [(topic, payload)]

    def send_at_flush(self, sender: Callable[[], None]) -> None:
        """Have the next `flush` call `sender`."""
        self._senders.append(sender)

    def flush(self) -> None:
        """What the waiting senders send leaves at once, in one write to each node."""
        if not self._senders:
            return
        senders, self._senders = self._senders, []
        gathered: dict[str, list[tuple[int, bytes]]] = {}
        self._gathered = gathered
        try:
            for sender in senders:
                sender()
        finally:
            self._gathered = None
        for node, payloads in gathered.items():
            self._wire.send_now(node, payloads)

    def listen(self, topic: Topic, handler: Callable[[str, bytes], None]) -> None:
        self._handlers[topic] = handler

    def watch(self, watcher: Callable[[str], None]) -> None:
        """Call `watcher` with a node's name whenever its reach has changed."""
        self._watchers.append(watcher)

    def watch_endings(self, watcher: Callable[[str], None]) -> None:
        """Call `watcher` with a node's name whenever `has_ended` has become true."""
        self._ending_watchers.append(watcher)

    def say_goodbye(self) -> None:
        """Tell the others that this boot ends with its links."""
        self._send_report(stopping=True)

    def received(self, node: str, topic: int, payload: bytes) -> None:
        handler = self._handlers.get(topic)
        if handler is not None:
            handler(node, payload)

    def link_up(self, node: str, boot: int) -> None:
        if node in self._boots:
            self.link_down(node, dead=False)
        self._boots[node] = self._last_boots[node] = boot
        self._dead.discard(node)
        self._endings.may_be_running(node)
        self._send_report()
        self._announce(node)

    def link_down(self, node: str, dead: bool, stopped: bool = False) -> None:
        """The link ended, or an attempt to make one failed.

        `dead` is for a refused connection, and `stopped` for an answer that it is not running.
        """
        before = self.reach(node)
        stopped = stopped or node in self._stopping
        self._stopping.discard(node)
        if self._boots.pop(node, None) is not None:
            self._lost_ms[node] = self._clock.now_ms()
            self._endings.report(node, {})
            self._send_report()
        if dead or stopped:
            self._dead.add(node)
            self._endings.refused(node)
        else:
            self._dead.discard(node)
            self._endings.may_be_running(node)
        if stopped:
            self._endings.stopped(node, self._last_boots.get(node, 0))
        if self.reach(node) is not before:
            self._announce(node)

    def _send_report(self, stopping: bool = False) -> None:
        links = {node: boot for node, boot in self._boots.items() if node != self.name}
        payload = msgpack.encode(_Report(links, stopping))
        for node in links:
            self.send(node, Topic.MEMBERSHIP, payload)

    def _take_report(self, node: str, payload: bytes) -> None:
        report = msgpack.decode(payload, type=_Report)
        if report.stopping:
            self._stopping.add(node)
        self._endings.report(node, report.links)

    def _announce_ending(self, node: str) -> None:
        for watcher in self._ending_watchers:
            watcher(node)

    def _announce(self, node: str) -> None:
        for watcher in self._watchers:
            watcher(node)
