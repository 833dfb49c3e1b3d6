"""Sends this node's commands to a coordinator, in order, and gives each exactly one answer.

After an answer of `OutcomeUnknownError`, once any later command is answered without an error, the
earlier one has been applied on this node or never will be.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final, NamedTuple, Protocol

from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.draft import (
    STEP_RECORDS,
    STEP_WEIGHT,
    TRANSACTION_BYTES_MAX,
    Command,
    encode_command,
)
from warrenmq.core.catalog.errors import PostponedError, UnfinishedError
from warrenmq.core.errors import (
    BrokerError,
    OutcomeUnknownError,
    PreconditionFailedError,
    UnavailableError,
    error_named,
)
from warrenmq.core.members.messages import CommandAnswer, CommandBatch
from warrenmq.core.members.own_changes import OwnChanges
from warrenmq.core.members.peers import Peers
from warrenmq.core.runtime import Deferred, Runtime, Timer

# Outlasts an election of etcd's, and the two seconds that it takes to suspect a frozen node.
CHANGE_TIMEOUT_MS: Final = 5_000
# A batch is run in one turn of the coordinator's loop, and must not look like a stall.
BATCH_COMMANDS_MAX: Final = 1_000
BATCH_BYTES_MAX: Final = STEP_WEIGHT
# What a coordinator of release 0.1.0 is trusted to put in one transaction: some 3 MiB.
UNBOUNDED_RECORDS_MAX: Final = 20_000

_SENT_AGAIN: Final = (UnfinishedError.kind, PostponedError.kind)

Done = Callable[[BrokerError | None], None]


class ClusterView(Protocol):
    """What the submitter needs to know about the rest of the cluster."""

    def coordinator(self, taking_steps: bool = False) -> str | None: ...

    def dependents_of(self, command: Command) -> int:
        """How many records a coordinator that takes no steps would add to the transaction."""

    def obstacle(self) -> str | None:
        """Why waiting for a coordinator is pointless, if it is."""

    def forward(self, node: str, batch: CommandBatch) -> None: ...

    def applied_here(self, version: int) -> bool: ...

    def applied_everywhere(self, version: int) -> bool: ...


class _Request(NamedTuple):
    command: Command
    encoded: bytes
    done: Done
    actor: Actor
    submitted_ms: int
    # Whether some steps of it have been committed.
    is_begun: bool = False


@dataclass(slots=True)
class _PendingBatch:
    number: int
    requests: list[_Request]
    deadline: Timer
    dependents: int
    # The coordinator that holds it now.
    coordinator: str | None = None
    was_sent: bool = False
    answer: CommandAnswer | None = None


class Submitter:
    def __init__(
        self, runtime: Runtime, peers: Peers, cluster: ClusterView, own: OwnChanges
    ) -> None:
        self._own = own
        self._runtime = runtime
        self._peers = peers
        self._cluster = cluster
        self._waiting: deque[_Request] = deque()
        self._in_flight: _PendingBatch | None = None
        # Committed, but not yet applied on every node.
        self._committed: deque[_PendingBatch] = deque()
        self._number = 0
        # Set while a batch that was given up on might still be run.
        self._must_fence = False
        self._next_advance = Deferred(runtime, self._advance)

    def submit(self, command: Command, done: Done, actor: Actor) -> None:
        try:
            encoded = encode_command(command)
            if len(encoded) > TRANSACTION_BYTES_MAX:
                raise ValueError(f"it is larger than {TRANSACTION_BYTES_MAX} bytes")
        except (ValueError, OverflowError, RecursionError) as cause:
            self._runtime.defer(partial(done, PreconditionFailedError(f"invalid change: {cause}")))
            return
        self._waiting.append(_Request(command, encoded, done, actor, self._runtime.clock.now_ms()))
        self.review()

    def review(self) -> None:
        """Something has happened that may let a command move on."""
        if self._waiting or self._in_flight or self._committed:
            self._next_advance.request()

    def on_coordinator_lost(self, node: str) -> None:
        if self._in_flight is not None and self._in_flight.coordinator == node:
            self._in_flight.coordinator = None
        self.review()

    def on_answer(self, node: str, answer: CommandAnswer) -> None:
        pending, outcome = self._in_flight, answer.outcome
        if pending is None or (outcome.boot, outcome.number) != (self._peers.boot, pending.number):
            return
        # An earlier coordinator's "nothing to do" is not committed, so this one may still act.
        if node != pending.coordinator:
            return
        if outcome.failures and (last := outcome.failures[-1]).kind in _SENT_AGAIN:
            pending.requests, rest = pending.requests[: last.index], pending.requests[last.index :]
            if last.kind == UnfinishedError.kind:
                rest[0] = rest[0]._replace(is_begun=True)
            self._waiting.extendleft(reversed(rest))
        pending.answer = answer
        self._committed.append(pending)
        self._in_flight = None
        self._must_fence = False
        self.review()

    def _advance(self) -> None:
        while self._committed and self._cluster.applied_everywhere(_version_of(self._committed[0])):
            self._complete(self._committed.popleft())
        if self._in_flight is None and self._waiting:
            self._in_flight = self._next_batch()
        if self._in_flight is not None and self._in_flight.coordinator is None:
            self._dispatch(self._in_flight)

    def _next_batch(self) -> _PendingBatch:
        requests: list[_Request] = []
        size = dependents = 0
        while self._waiting and len(requests) < BATCH_COMMANDS_MAX and size < BATCH_BYTES_MAX:
            more = self._cluster.dependents_of(self._waiting[0].command)
            if requests and dependents + more > UNBOUNDED_RECORDS_MAX:
                break
            requests.append(self._waiting.popleft())
            size += len(requests[-1].encoded)
            dependents += more
        self._number += 1
        deadline = self._runtime.call_later(CHANGE_TIMEOUT_MS, partial(self._expire, self._number))
        return _PendingBatch(self._number, requests, deadline, dependents)

    def _dispatch(self, pending: _PendingBatch) -> None:
        pending.coordinator = self._coordinator_for(pending)
        if pending.coordinator is not None:
            commands = [request.encoded for request in pending.requests]
            fence = self._must_fence or pending.was_sent
            pending.was_sent = True
            self._own.expect(pending.number, [request.actor for request in pending.requests])
            name, boot = self._peers.name, self._peers.boot
            batch = CommandBatch(name, boot, pending.number, commands, fence, in_steps=True)
            self._cluster.forward(pending.coordinator, batch)
        elif self._cluster.coordinator() is not None:
            self._give_up(pending, "this one is too large for its voters until one is upgraded")
        elif (obstacle := self._cluster.obstacle()) is not None:
            self._give_up(pending, obstacle)

    def _coordinator_for(self, pending: _PendingBatch) -> str | None:
        if pending.dependents > STEP_RECORDS:
            upgraded = self._cluster.coordinator(taking_steps=True)
            if upgraded is not None or pending.dependents > UNBOUNDED_RECORDS_MAX:
                return upgraded
        return self._cluster.coordinator()

    def _expire(self, number: int) -> None:
        if self._in_flight is not None and self._in_flight.number == number:
            reason = "the cluster's voters did not answer in time"
            self._give_up(self._in_flight, reason)
            overdue_ms = self._runtime.clock.now_ms() - CHANGE_TIMEOUT_MS
            while self._waiting and self._waiting[0].submitted_ms <= overdue_ms:
                request = self._waiting.popleft()
                self._tell(request, _unknown(reason) if request.is_begun else _refusal(reason))
        # A node that is reachable but does not catch up must not hold up answers for ever.
        while self._committed and self._committed[0].number <= number:
            self._complete(self._committed.popleft())

    def _give_up(self, pending: _PendingBatch, reason: str) -> None:
        pending.deadline.cancel()
        self._in_flight = None
        self._must_fence |= pending.was_sent
        for request in pending.requests:
            may_be_made = pending.was_sent or request.is_begun
            self._tell(request, _unknown(reason) if may_be_made else _refusal(reason))
        self.review()

    def _complete(self, pending: _PendingBatch) -> None:
        assert pending.answer is not None
        pending.deadline.cancel()
        if not self._cluster.applied_here(pending.answer.version):
            for request in pending.requests:
                self._tell(request, _unknown("this node's catalog has fallen behind"))
            return
        self._own.forget_through(pending.number)
        errors = {
            failure.index: error_named(failure.kind, failure.text)
            for failure in pending.answer.outcome.failures
        }
        for index, request in enumerate(pending.requests):
            self._tell(request, errors.get(index))

    def _tell(self, request: _Request, error: BrokerError | None) -> None:
        self._runtime.defer(partial(request.done, error))


def _version_of(pending: _PendingBatch) -> int:
    assert pending.answer is not None
    return pending.answer.version


def _refusal(reason: str) -> UnavailableError:
    return UnavailableError(f"the cluster cannot accept changes: {reason}")


def _unknown(reason: str) -> OutcomeUnknownError:
    return OutcomeUnknownError(f"the change may or may not take effect: {reason}")
