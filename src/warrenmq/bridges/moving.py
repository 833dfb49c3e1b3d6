"""Starts, watches and stops a flow of messages between two ends."""

# Interpreted: `pump` has the path of a message.

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from warrenmq.bridges.ends.base import ConsumerTerms, FlowEnd
from warrenmq.bridges.position import StreamPosition
from warrenmq.bridges.pump import MessageSink, MessageSource, Pump, Rewrite

ON_CONFIRM: Final = "on-confirm"
ON_PUBLISH: Final = "on-publish"
NO_ACK: Final = "no-ack"
ACK_MODES: Final = (ON_CONFIRM, ON_PUBLISH, NO_ACK)
# RabbitMQ's default, and the most that the protocol can ask for.
PREFETCH: Final = 1000
PREFETCH_MAX: Final = 65_535

# What is unconfirmed by then is moved again by the next flow.
_STOP_SECONDS: Final = 2.0


@dataclass(frozen=True)
class FlowOptions:
    ack_mode: str = ON_CONFIRM
    # 0 is no limit.
    prefetch: int = PREFETCH
    consumer_arguments: bytes = b""
    consumer_tag: str = ""
    # How many messages it moves before it is finished.
    limit: int | None = None
    # Where every message goes. None keeps each one's own exchange and routing key.
    address: bytes | None = None
    rewrite: Rewrite | None = None
    # Whether a local destination takes any `user_id`, and publishes to internal exchanges.
    trusted: bool = False
    # It is kept up to date, for a source that may be a stream.
    position: StreamPosition | None = None


async def start_flow(
    source: FlowEnd, queue: str, destination: FlowEnd, options: FlowOptions
) -> "MessageFlow":
    """The destination comes first, so that one which refuses costs the source no delivery."""
    wants_confirms = options.ack_mode == ON_CONFIRM
    sink = await destination.open_sink(wants_confirms, options.address, options.trusted)
    prefetch = options.prefetch
    if options.limit is not None:
        prefetch = max(1, min(prefetch or PREFETCH_MAX, options.limit))
    tag, no_ack = options.consumer_tag or "bridge", options.ack_mode == NO_ACK
    terms = ConsumerTerms(queue, tag, prefetch, no_ack, options.consumer_arguments)
    flow = MessageFlow(source, await source.open_source(terms), destination, sink, options)
    if options.limit != 0:
        await flow.resume()
    return flow


class MessageFlow:
    """A running pump, and its two ends."""

    def __init__(
        self,
        source_end: FlowEnd,
        source: MessageSource,
        sink_end: FlowEnd,
        sink: MessageSink,
        options: FlowOptions,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._source_end = source_end
        self._sink_end = sink_end
        self._is_consuming = False
        self._idle: asyncio.Future[None] = self._loop.create_future()
        self.pump = Pump(
            source,
            sink,
            options.ack_mode == ON_CONFIRM,
            options.address,
            options.rewrite,
            options.limit,
            self._call_later,
            self._note_idle,
        )
        self.pump.position = options.position
        # What is published after its source is lost can only be moved a second time.
        source_end.failure.add_done_callback(lambda _: self.pump.stop())

    async def finished(self) -> None:
        """Returns once its limit is reached or it is stopped. Raises why an end has failed."""
        failures = (self._source_end.failure, self._sink_end.failure)
        if not self.pump.is_idle():
            await _first_of(self._idle, *failures)
        for failure in failures:
            if failure.done():
                raise failure.result()

    async def suspend(self) -> None:
        """Cancel the consumer. What it has been given is still moved."""
        if self._is_consuming:
            self._is_consuming = False
            await self._source_end.cancel()

    async def resume(self) -> None:
        if not self._is_consuming:
            self._is_consuming = True
            await self._source_end.consume()

    async def stop(self) -> None:
        """Let what is on its way be confirmed, so that it is not moved twice."""
        self.pump.stop()
        if not self.pump.is_idle():
            await _first_of(self._idle, self._sink_end.failure, seconds=_STOP_SECONDS)

    def _call_later(self, delay_ms: int, action: Callable[[], None]) -> None:
        self._loop.call_later(delay_ms / 1000, action)

    def _note_idle(self) -> None:
        if not self._idle.done():
            self._idle.set_result(None)


async def _first_of(*futures: asyncio.Future[Any], seconds: float | None = None) -> None:
    await asyncio.wait(futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
