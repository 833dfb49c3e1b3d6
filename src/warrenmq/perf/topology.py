"""Declares, counts and deletes a run's queues and its exchange."""

# Interpreted: it works before and after the messages move.

from contextlib import suppress
from time import monotonic, sleep
from typing import Final, final

from warrenmq.client import requests
from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.errors import ClientError
from warrenmq.perf.errors import PerfError
from warrenmq.perf.scenario import Scenario
from warrenmq.perf.template import topic_pattern

_RECOUNT_SECONDS: Final = 0.01


@final
class PerfTopology:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        # Only these are ever deleted: a queue that is found in use is someone else's.
        self._own_queues: list[str] = []

    def declare(self) -> None:
        scenario = self._scenario
        for first, url in enumerate(scenario.declare[: scenario.queues]):
            with scenario.connect(url) as connection:
                if scenario.exchange:
                    kind = scenario.exchange_type
                    connection.call(requests.declare_exchange(scenario.exchange, kind))
                for index in range(first, scenario.queues, len(scenario.declare)):
                    self._declare_route(connection, index)

    def adopt_drained(self) -> None:
        scenario = self._scenario
        for index in range(scenario.queues):
            self._own_queues += sorted({scenario.queue(index), scenario.entry_queue(index)})

    def depths(self) -> list[int]:
        scenario = self._scenario
        with self._connect() as connection:
            return [connection.depth_of(scenario.queue(index)) for index in range(scenario.queues)]

    def await_depths(self, expected: list[int]) -> None:
        """Unconfirmed messages may still be on their way when the publisher is done."""
        deadline = monotonic() + self._scenario.timeout
        while (depths := self.depths()) != expected:
            if monotonic() > deadline:
                raise PerfError(f"{sum(expected)} messages were sent, but {sum(depths)} are queued")
            sleep(_RECOUNT_SECONDS)

    def delete(self) -> None:
        if not self._own_queues:
            return
        with self._connect() as connection:
            for queue in self._own_queues:
                connection.call(requests.delete_queue(queue))
        if self._scenario.exchange:
            # It is refused if someone else has bound to it, and is then theirs to delete.
            with suppress(ClientError), self._connect() as connection:
                connection.call(requests.delete_unused_exchange(self._scenario.exchange))

    def _connect(self) -> BlockingConnection:
        return self._scenario.connect(self._scenario.declare[0])

    def _declare_route(self, connection: BlockingConnection, index: int) -> None:
        scenario = self._scenario
        queue, entry_queue = scenario.queue(index), scenario.entry_queue(index)
        self._declare_queue(connection, queue, scenario.arguments)
        if scenario.dead_letter:
            expire_at_once: dict[str, object] = {
                "x-message-ttl": 0,
                "x-dead-letter-exchange": "",
                "x-dead-letter-routing-key": queue,
            }
            self._declare_queue(connection, entry_queue, expire_at_once)
        if scenario.exchange:
            connection.call(
                requests.bind(entry_queue, scenario.exchange, topic_pattern(entry_queue))
            )

    def _declare_queue(
        self, connection: BlockingConnection, name: str, table: dict[str, object]
    ) -> None:
        declared = connection.call(requests.declare_queue(name, table))
        messages, consumers = requests.read_depth(declared)
        if messages or consumers:
            raise PerfError(
                f"queue '{name}' is in use ({messages} messages, {consumers} consumers): "
                "choose another --name, or empty it with --mode drain"
            )
        self._own_queues.append(name)
