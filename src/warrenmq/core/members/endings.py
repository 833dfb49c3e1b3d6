"""Decides when another node has really stopped, which must be known before anything is given up.

One refused connection is enough to fail over, since a wrong guess there costs nothing. But a
firewall that is being reloaded refuses connections too, for a node that is running.
"""

from collections.abc import Callable
from functools import partial
from typing import Final

from warrenmq.core.runtime import Clock, Timer

# A killed node's exclusive queues go after this long: sooner than the five seconds after which
# RabbitMQ's clients reconnect, and later than the two in which a broken link is noticed.
REFUSED_FOR_MS: Final = 3_000
# It is counted in steps, so that a stall of our own loop does not use it up.
_STEP_MS: Final = 500
# The exclusive and transient queues of a node that nobody hears are kept this long, which is
# RabbitMQ's `net_ticktime`.
ABANDON_AFTER_MS: Final = 60_000


class Endings:
    """The evidence for `Peers.has_ended`. A *witness* is a peer with a link to the node."""

    def __init__(self, clock: Clock, on_ended: Callable[[str], None]) -> None:
        self._clock = clock
        self._on_ended = on_ended
        self._ended: set[str] = set()
        # Those that are known to have stopped, each with the last boot that we saw of it, or 0.
        self._stopped: dict[str, int] = {}
        self._refusing: set[str] = set()
        self._refused_throughout: set[str] = set()
        self._countdowns: dict[str, Timer] = {}
        # By witness: the nodes that it has links to, and their boots.
        self._reports: dict[str, dict[str, int]] = {}
        self._witnessed_ms: dict[str, int] = {}

    def has_ended(self, node: str) -> bool:
        return node in self._ended

    def is_counting_down(self, node: str) -> bool:
        return node in self._countdowns

    def last_witnessed_ms(self, node: str) -> int | None:
        return self._clock.now_ms() if self._has_witness(node) else self._witnessed_ms.get(node)

    def stopped(self, node: str, boot: int) -> None:
        """It said so, or something else answers at its address."""
        self._stopped[node] = boot
        self._review(node)

    def refused(self, node: str) -> None:
        self._refusing.add(node)
        self._review(node)

    def may_be_running(self, node: str) -> None:
        self._stopped.pop(node, None)
        self._refusing.discard(node)
        self._review(node)

    def report(self, witness: str, links: dict[str, int]) -> None:
        before = self._reports.pop(witness, {})
        if links:
            self._reports[witness] = links
        for node, boot in links.items():
            if self._stopped.get(node, boot) != boot:
                del self._stopped[node]
        for node in sorted(before.keys() ^ links.keys()):
            self._witnessed_ms[node] = self._clock.now_ms()
            self._review(node)

    def _has_witness(self, node: str) -> bool:
        return any(node in links for links in self._reports.values())

    def _review(self, node: str) -> None:
        is_alone = not self._has_witness(node)
        if not (is_alone and node in self._refusing):
            self._refused_throughout.discard(node)
            if node in self._countdowns:
                self._countdowns.pop(node).cancel()
        elif node not in self._countdowns and node not in self._refused_throughout:
            self._count_down(node, REFUSED_FOR_MS)
        if not (is_alone and (node in self._stopped or node in self._refused_throughout)):
            self._ended.discard(node)
        elif node not in self._ended:
            self._ended.add(node)
            self._on_ended(node)

    def _count_down(self, node: str, left_ms: int) -> None:
        if left_ms > 0:
            step = partial(self._count_down, node, left_ms - _STEP_MS)
            self._countdowns[node] = self._clock.call_later(_STEP_MS, step)
        else:
            del self._countdowns[node]
            self._refused_throughout.add(node)
            self._review(node)
