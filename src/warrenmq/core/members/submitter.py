"""Takes this node's commands to a coordinator, in order, and gives each exactly one answer.

After an answer of `OutcomeUnknownError`, once any later command is answered without an error, the
earlier one has been applied on this node or never will be.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final, NamedTuple, Protocol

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
    submitted_ms: int
    # Whether some steps of it have been committed.
    is_begun: bool = False


@dataclass(slots=True)
class _Flight:
    number: int
    requests: list[_Request]
    deadline: Timer
    dependents: int
    # The coordinator that holds it now.
    holder: str | None = None
    was_sent: bool = False
    answer: CommandAnswer | None = None


class Submitter:
    def __init__(self, runtime: Runtime, peers: Peers, route: ClusterView) -> None:
        self._runtime = runtime
        self._peers = peers
        self._route = route
        self._waiting: deque[_Request] = deque()
        self._flight: _Flight | None = None
        # Committed, but not yet applied on every node.
        self._landed: deque[_Flight] = deque()
        self._number = 0
        # Set while a batch that was given up on might still be run.
        self._must_fence = False
        self._next_advance = Deferred(runtime, self._advance)

    def submit(self, command: Command, done: Done) -> None:
        try:
            encoded = encode_command(command)
            if len(encoded) > TRANSACTION_BYTES_MAX:
                raise ValueError(f"it is larger than {TRANSACTION_BYTES_MAX} bytes")
        except (ValueError, OverflowError, RecursionError) as cause:
            self._runtime.defer(partial(done, PreconditionFailedError(f"invalid change: {cause}")))
            return
        self._waiting.append(_Request(command, encoded, done, self._runtime.clock.now_ms()))
        self.review()

    def review(self) -> None:
        """Something has happened that may let a command move on."""
        if self._waiting or self._flight or self._landed:
            self._next_advance.request()

    def on_coordinator_lost(self, node: str) -> None:
        if self._flight is not None and self._flight.holder == node:
            self._flight.holder = None
        self.review()

    def on_answer(self, node: str, answer: CommandAnswer) -> None:
        flight, outcome = self._flight, answer.outcome
        if flight is None or (outcome.boot, outcome.number) != (self._peers.boot, flight.number):
            return
        # An earlier holder's "nothing to do" is not committed, so the present one may still act.
        if node != flight.holder:
            return
        if outcome.failures and (last := outcome.failures[-1]).kind in _SENT_AGAIN:
            flight.requests, rest = flight.requests[: last.index], flight.requests[last.index :]
            if last.kind == UnfinishedError.kind:
                rest[0] = rest[0]._replace(is_begun=True)
            self._waiting.extendleft(reversed(rest))
        flight.answer = answer
        self._landed.append(flight)
        self._flight = None
        self._must_fence = False
        self.review()

    def _advance(self) -> None:
        while self._landed and self._route.applied_everywhere(_version_of(self._landed[0])):
            self._complete(self._landed.popleft())
        if self._flight is None and self._waiting:
            self._flight = self._next_flight()
        if self._flight is not None and self._flight.holder is None:
            self._dispatch(self._flight)

    def _next_flight(self) -> _Flight:
        requests: list[_Request] = []
        size = dependents = 0
        while self._waiting and len(requests) < BATCH_COMMANDS_MAX and size < BATCH_BYTES_MAX:
            more = self._route.dependents_of(self._waiting[0].command)
            if requests and dependents + more > UNBOUNDED_RECORDS_MAX:
                break
            requests.append(self._waiting.popleft())
            size += len(requests[-1].encoded)
            dependents += more
        self._number += 1
        deadline = self._runtime.call_later(CHANGE_TIMEOUT_MS, partial(self._expire, self._number))
        return _Flight(self._number, requests, deadline, dependents)

    def _dispatch(self, flight: _Flight) -> None:
        flight.holder = self._coordinator_for(flight)
        if flight.holder is not None:
            commands = [request.encoded for request in flight.requests]
            fence = self._must_fence or flight.was_sent
            flight.was_sent = True
            name, boot = self._peers.name, self._peers.boot
            batch = CommandBatch(name, boot, flight.number, commands, fence, in_steps=True)
            self._route.forward(flight.holder, batch)
        elif self._route.coordinator() is not None:
            self._give_up(flight, "this one is too large for its voters until one is upgraded")
        elif (obstacle := self._route.obstacle()) is not None:
            self._give_up(flight, obstacle)

    def _coordinator_for(self, flight: _Flight) -> str | None:
        if flight.dependents > STEP_RECORDS:
            upgraded = self._route.coordinator(taking_steps=True)
            if upgraded is not None or flight.dependents > UNBOUNDED_RECORDS_MAX:
                return upgraded
        return self._route.coordinator()

    def _expire(self, number: int) -> None:
        if self._flight is not None and self._flight.number == number:
            reason = "the cluster's voters did not answer in time"
            self._give_up(self._flight, reason)
            overdue_ms = self._runtime.clock.now_ms() - CHANGE_TIMEOUT_MS
            while self._waiting and self._waiting[0].submitted_ms <= overdue_ms:
                request = self._waiting.popleft()
                self._tell(request, _unknown(reason) if request.is_begun else _refusal(reason))
        # A node that is reachable but does not catch up must not hold up answers for ever.
        while self._landed and self._landed[0].number <= number:
            self._complete(self._landed.popleft())

    def _give_up(self, flight: _Flight, reason: str) -> None:
        flight.deadline.cancel()
        self._flight = None
        self._must_fence |= flight.was_sent
        for request in flight.requests:
            may_be_made = flight.was_sent or request.is_begun
            self._tell(request, _unknown(reason) if may_be_made else _refusal(reason))
        self.review()

    def _complete(self, flight: _Flight) -> None:
        assert flight.answer is not None
        flight.deadline.cancel()
        if not self._route.applied_here(flight.answer.version):
            for request in flight.requests:
                self._tell(request, _unknown("this node's catalog has fallen behind"))
            return
        errors = {
            failure.index: error_named(failure.kind, failure.text)
            for failure in flight.answer.outcome.failures
        }
        for index, request in enumerate(flight.requests):
            self._tell(request, errors.get(index))

    def _tell(self, request: _Request, error: BrokerError | None) -> None:
        self._runtime.defer(partial(request.done, error))


def _version_of(flight: _Flight) -> int:
    assert flight.answer is not None
    return flight.answer.version


def _refusal(reason: str) -> UnavailableError:
    return UnavailableError(f"the cluster cannot accept changes: {reason}")


def _unknown(reason: str) -> OutcomeUnknownError:
    return OutcomeUnknownError(f"the change may or may not take effect: {reason}")
