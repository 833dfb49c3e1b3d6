"""Calls between members over their standing links, so that none costs a TLS connection.

Release 0.1.0 ignores the topic. Until the feature level rises, callers use `calls.call`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Final

from msgspec import msgpack

from warrenmq.core.errors import OutcomeUnknownError, error_named
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.server.links.errors import UnreachableError
from warrenmq.server.links.messages import CallFailure, CallReply, LinkAnswer, LinkRequest

# Unanswered calls to one node. More wait for a slot, within their own timeout. A call that has
# timed out keeps its slot until its answer comes, so this also bounds the other node's work.
PENDING_MAX: Final = 32

Server = Callable[[str, bytes], Awaitable[CallReply | CallFailure]]


@dataclass(slots=True)
class _PendingCalls:
    """The unanswered calls on one link. A new link starts with a new one of these."""

    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(PENDING_MAX))
    by_id: dict[int, asyncio.Future[CallReply | CallFailure]] = field(default_factory=dict)

    def finish(self, call_id: int, result: CallReply | CallFailure) -> None:
        future = self.by_id.pop(call_id)
        self.slots.release()
        if not future.cancelled():
            future.set_result(result)


class LinkCalls:
    """Makes this node's calls, and serves those of the others."""

    def __init__(self, peers: Peers, serve: Server) -> None:
        self._peers = peers
        self._serve = serve
        self._ids = count()
        self._links: dict[str, _PendingCalls] = {}
        self._serving: set[asyncio.Task[None]] = set()
        peers.listen(Topic.ADMIN, self._received)
        peers.watch(self._reachability_changed)

    async def call(self, node: str, verb: str, payload: bytes, timeout: float) -> bytes:
        """Raises as `calls.call` does: `OutcomeUnknownError` once the request has been sent."""
        link = self._links.get(node)
        answer: asyncio.Future[CallReply | CallFailure] | None = None
        no_link = UnreachableError(f"there is no link to {node}")
        if link is None:
            raise no_link
        try:
            async with asyncio.timeout(timeout):
                await link.slots.acquire()
                if self._links.get(node) is not link:
                    link.slots.release()
                    raise no_link
                request = LinkRequest(next(self._ids), verb, payload)
                answer = link.by_id[request.id] = asyncio.get_running_loop().create_future()
                self._peers.send(node, Topic.ADMIN, msgpack.encode(request))
                result = await answer
        except TimeoutError:
            if answer is None:
                raise UnreachableError(f"{node} has yet to answer {PENDING_MAX} calls") from None
            raise OutcomeUnknownError(f"{node} did not answer: timed out") from None
        if isinstance(result, CallFailure):
            raise error_named(result.kind, result.text)
        return result.payload

    def close(self) -> None:
        for node in list(self._links):
            self._link_ended(node)

    def _reachability_changed(self, node: str) -> None:
        if self._peers.is_up(node):
            self._links[node] = _PendingCalls()
        elif node in self._links:
            self._link_ended(node)

    def _link_ended(self, node: str) -> None:
        link = self._links.pop(node)
        lost = CallFailure(OutcomeUnknownError.kind, f"{node} did not answer: its link ended")
        for call_id in list(link.by_id):
            link.finish(call_id, lost)

    def _received(self, node: str, payload: bytes) -> None:
        link, message = self._links[node], msgpack.decode(payload, type=LinkRequest | LinkAnswer)
        if isinstance(message, LinkAnswer):
            link.finish(message.id, message.result)
            return
        task = asyncio.create_task(self._answer(node, link, message))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def _answer(self, node: str, link: _PendingCalls, request: LinkRequest) -> None:
        result = await self._serve(request.verb, request.payload)
        # On a later link the caller may have restarted, and given this id to another call.
        if self._links.get(node) is link:
            self._peers.send(node, Topic.ADMIN, msgpack.encode(LinkAnswer(request.id, result)))
