"""Client-side proxy for a partitioned queue: each call goes to one partition, or to all."""

from collections.abc import Callable
from functools import partial
from typing import Any, final

from msgspec.structs import replace
from mypy_extensions import i64

from warrenmq.core.errors import BrokerError, error_named
from warrenmq.core.forwarding.partitioned.consuming import PartitionedSubscription
from warrenmq.core.forwarding.proxy.attachment import ProxyContext
from warrenmq.core.forwarding.proxy.consuming import Subscriber, Subscription
from warrenmq.core.forwarding.proxy.handle import Fetched, QueueHandle, Serial
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.forwarding.proxy.queue_proxy import QueueProxy
from warrenmq.core.message.message import Message
from warrenmq.core.queues.control import ConsumerOptions, QueueStatus, combined
from warrenmq.core.routing.partition_keys import NO_KEY, partition_for


@final
class PartitionedProxy(QueueHandle):
    def __init__(self, context: ProxyContext, parts: list[QueueProxy]) -> None:
        super().__init__(parts[0].queue)
        self._context = context
        self._parts = parts
        # Where messages without a key go, in turn. Empty until it is next needed.
        self._preferred: list[QueueProxy] = []
        self._publishes: i64 = 0
        self._gets = 0
        self._last = parts[0]
        self._congested_parts: set[QueueProxy] = set()

    def leaders_changed(self) -> None:
        self._preferred = []

    def publish(self, message: Message, publisher: Publisher, tag: i64) -> None:
        index = partition_for(message.properties, len(self._parts))
        part = self._last = self._next_preferred() if index == NO_KEY else self._parts[index]
        part.publish(message, publisher, tag)
        self._follow_congestion(part)

    def publish_once(
        self, message: Message, publisher: Publisher, tag: i64, serial: Serial
    ) -> None:
        index = partition_for(message.properties, len(self._parts))
        # A repeat must reach the partition that may have had it.
        if index == NO_KEY:
            index = serial.number % len(self._parts)
        self._last = self._parts[index]
        self._last.publish_once(message, publisher, tag, serial)
        self._follow_congestion(self._last)

    def _follow_congestion(self, part: QueueProxy) -> None:
        # Only that partition counts, so that a stuck one holds up only those who publish to it.
        self.congested = part.congested
        if part.congested and part not in self._congested_parts:
            self._congested_parts.add(part)
            part.when_clear(partial(self._cleared, part))

    def flag_as_repeat(self) -> None:
        self._last.flag_as_repeat()

    def is_unavailable(self) -> bool:
        return any(part.is_unavailable() for part in self._parts)

    def when_clear(self, action: Callable[[], None]) -> None:
        self._last.when_clear(action)

    def inspect(
        self, done: Callable[[QueueStatus | BrokerError], None], renew: bool = False
    ) -> None:
        """Partitions that are down are left out, and the status says how many."""

        def answered(answers: list[Any]) -> None:
            done(combined([_status_in(answer) for answer in answers]) or answers[0])

        self._ask_all(lambda part, reply: part.inspect(reply, renew), answered)

    def get(self, done: Callable[[Fetched | BrokerError], None]) -> None:
        """Takes from the partitions that have messages in turn."""

        def counted(answers: list[Any]) -> None:
            ready = {
                index: answer.ready
                for index, answer in enumerate(answers)
                if isinstance(answer, QueueStatus)
            }
            start, count = self._gets, len(answers)
            order = sorted(ready, key=lambda index: (not ready[index], (index - start) % count))
            if order:
                self._get_from(order, ready, done)
            else:
                done(answers[0])

        self._ask_all(lambda part, reply: part.inspect(reply, True), counted)

    def purge(self, done: Callable[[int | BrokerError], None]) -> None:
        """Fails if a partition is down, though the others are purged. The error says so."""

        def answered(answers: list[Any]) -> None:
            errors = [answer for answer in answers if isinstance(answer, BrokerError)]
            counts: list[int] = [answer for answer in answers if isinstance(answer, int)]
            if errors and counts:
                # First, since AMQP cuts a reply's text short.
                share = f"{len(counts)} of {len(answers)} partitions"
                text = f"purged only {share}, which held {sum(counts)} messages: {errors[0]}"
                done(error_named(errors[0].kind, text))
            else:
                done(errors[0] if errors else sum(counts))

        self._ask_all(lambda part, reply: part.purge(reply), answered)

    def sync(self, done: Callable[[BrokerError | None], None]) -> None:
        """A partition that is down has already refused what was published to it."""

        def answered(answers: list[Any]) -> None:
            done(None if None in answers else answers[0])

        self._ask_all(lambda part, reply: part.sync(reply), answered)

    def subscribe(
        self,
        subscriber: Subscriber,
        options: ConsumerOptions,
        done: Callable[[BrokerError | None], None],
    ) -> Subscription:
        context = self._context
        seniority = (context.runtime.clock.wall_ms(), context.peers.name, context.next_number())
        options = replace(options, seniority=seniority)
        runtime = self._parts[0].runtime
        return PartitionedSubscription(runtime, self._parts, subscriber, options, done)

    def _next_preferred(self) -> QueueProxy:
        if not self._preferred:
            led = [part for part in self._parts if part.has_leader()]
            self._preferred = [part for part in led if part.is_local()] or led or self._parts
        self._publishes += 1
        return self._preferred[self._publishes % len(self._preferred)]

    def _cleared(self, part: QueueProxy) -> None:
        self._congested_parts.discard(part)
        self.congested = self._last.congested

    def _get_from(
        self, order: list[int], ready: dict[int, int], done: Callable[[Fetched | BrokerError], None]
    ) -> None:
        index, rest = order[0], order[1:]

        def fetched(answer: Fetched | BrokerError) -> None:
            if isinstance(answer, Fetched) and answer.message is not None:
                self._gets = index + 1
                answer.remaining += sum([ready[other] for other in rest])
                done(answer)
            elif rest and ready[rest[0]]:
                self._get_from(rest, ready, done)
            else:
                done(answer)

        self._parts[index].get(fetched)

    def _ask_all(
        self,
        ask: Callable[[QueueProxy, Callable[[Any], None]], None],
        done: Callable[[list[Any]], None],
    ) -> None:
        """`done` gets the answers in the partitions' order."""
        answers: dict[int, Any] = {}

        def answered(index: int, answer: Any) -> None:
            answers[index] = answer
            if len(answers) == len(self._parts):
                done([answers[each] for each in range(len(answers))])

        for index, part in enumerate(self._parts):
            ask(part, partial(answered, index))


def _status_in(answer: QueueStatus | BrokerError) -> QueueStatus | None:
    return answer if isinstance(answer, QueueStatus) else None
