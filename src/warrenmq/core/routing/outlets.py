"""Destinations that are no queue, and are not in the catalog: MQTT's subscribers that have none."""

from collections.abc import Callable
from typing import final

from warrenmq.core.catalog.records import Queue


@final
class Outlet:
    """Takes an exchange's messages beside its bindings, on this node."""

    def __init__(self, queue: Queue, wants: Callable[[bytes], bool]) -> None:
        # What stands for it among a message's queues. Its id is negative.
        self.queue = queue
        # Asked with the routing key. Routes are cached by its answers.
        self.wants = wants
