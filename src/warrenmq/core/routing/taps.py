"""Taps: who is shown the messages that pass an exchange, a queue or a whole vhost on this node.

A message's ordinary path never asks. A route that has a tap is not cached, and a consumer that has
one is wrapped: both follow `Taps.watch`.
"""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import mypyc_attr

from warrenmq.core.catalog.actors import INTERNAL, Actor
from warrenmq.core.catalog.records import Queue
from warrenmq.core.message.message import Message

# What can be tapped. A vhost's tap has the empty name.
EXCHANGE: Final = "exchange"
QUEUE: Final = "queue"
VHOST: Final = "vhost"

# What a client does.
PUBLISH: Final = "publish"
DELIVER: Final = "deliver"
# What the broker itself publishes.
DEAD_LETTER: Final = "dead_letter"
DELAY_OVER: Final = "delay_over"


@final
class Passage:
    """One message being routed to `queues`, or delivered from the one queue in it."""

    def __init__(
        self,
        event: str,
        vhost: str,
        message: Message,
        queues: list[Queue],
        client: Actor = INTERNAL,
        channel: int = 0,
        redelivered: bool = False,
    ) -> None:
        self.event = event
        self.vhost = vhost
        self.message = message
        self.queues = queues
        self.client = client
        self.channel = channel
        self.redelivered = redelivered

    def queue_names(self, most: int) -> list[str]:
        return [queue.name for queue in self.queues[:most] if not queue.kind.is_hidden]

    def show_to(self, taps: "list[Tap]") -> None:
        for tap in taps:
            tap.see(self)


@mypyc_attr(allow_interpreted_subclasses=True)
class Tap:
    def see(self, passage: Passage) -> None:
        """Runs on the message's path, so it must be brief and must not raise."""
        raise NotImplementedError


@final
class Taps:
    """A node's taps, by what they are on."""

    def __init__(self) -> None:
        self.is_any_on = False
        # By vhost, and then by kind and name.
        self._taps: dict[str, dict[tuple[str, str], list[Tap]]] = {}
        self._watchers: list[Callable[[], None]] = []

    def watch(self, watcher: Callable[[], None]) -> None:
        """Call `watcher` whenever a tap has come or gone."""
        self._watchers.append(watcher)

    def add(self, vhost: str, kind: str, name: str, tap: Tap) -> None:
        self._taps.setdefault(vhost, {}).setdefault((kind, name), []).append(tap)
        self._changed()

    def remove(self, vhost: str, kind: str, name: str, tap: Tap) -> None:
        in_vhost = self._taps[vhost]
        in_vhost[kind, name].remove(tap)
        if not in_vhost[kind, name]:
            del in_vhost[kind, name]
        if not in_vhost:
            del self._taps[vhost]
        self._changed()

    def on_route(self, vhost: str, exchanges: set[str], queues: list[Queue]) -> list[Tap]:
        """`exchanges` are those that the router visited, so none for the default exchange."""
        in_vhost = self._taps.get(vhost)
        if in_vhost is None:
            return []
        found = list(in_vhost.get((VHOST, ""), []))
        for exchange in exchanges or {""}:
            found += in_vhost.get((EXCHANGE, exchange), [])
        for queue in queues:
            if (QUEUE, queue.name) in in_vhost and not queue.kind.is_hidden:
                found += in_vhost[QUEUE, queue.name]
        return found

    def on_queue(self, queue: Queue) -> list[Tap]:
        """Those that see its deliveries."""
        in_vhost = self._taps.get(queue.vhost)
        if in_vhost is None:
            return []
        return in_vhost.get((VHOST, ""), []) + in_vhost.get((QUEUE, queue.name), [])

    def _changed(self) -> None:
        self.is_any_on = bool(self._taps)
        for watcher in self._watchers:
            watcher()
