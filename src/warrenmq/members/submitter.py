"""Takes this node's commands to a coordinator, in order, and gives each exactly one answer."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final, NamedTuple, Protocol

from warrenmq.catalog.draft import Command, encode_command
from warrenmq.errors import (
    BrokerError,
    OutcomeUnknownError,
    PreconditionFailedError,
    UnavailableError,
    error_named,
)
from warrenmq.members.messages import Answer, Batch
from warrenmq.members.peers import Peers
from warrenmq.runtime import Runtime, Timer

# Outlasts an election of etcd's, and the two seconds that it takes to suspect a frozen node.
CHANGE_TIMEOUT_MS: Final = 5_000
# A batch is run in one turn of the coordinator's loop, and must not look like a stall.
BATCH_COMMANDS_MAX: Final = 1_000
BATCH_BYTES_MAX: Final = 1024 * 1024

Done = Callable[[BrokerError | None], None]


class Route(Protocol):
    """What the submitter needs to know about the rest of the cluster."""

    def coordinator(self) -> str | None: ...

    def obstacle(self) -> str | None:
        """Why waiting for a coordinator is pointless, if it is."""

    def forward(self, node: str, batch: Batch) -> None: ...

    def applied_here(self, version: int) -> bool: ...

    def applied_everywhere(self, version: int) -> bool: ...


class _Request(NamedTuple):
    command: bytes
    done: Done
    submitted_ms: int


@dataclass(slots=True)
class _Flight:
    number: int
    requests: list[_Request]
    deadline: Timer
    # The coordinator that holds it now.
    holder: str | None = None
    was_sent: bool = False
    answer: Answer | None = None


class Submitter:
    def __init__(self, runtime: Runtime, peers: Peers, route: Route) -> None:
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
        self._deferred = False

    def submit(self, command: Command, done: Done) -> None:
        try:
            encoded = encode_command(command)
        except (ValueError, OverflowError) as cause:
            self._runtime.defer(partial(done, PreconditionFailedError(f"invalid change: {cause}")))
            return
        self._waiting.append(_Request(encoded, done, self._runtime.clock.now_ms()))
        self.review()

    def review(self) -> None:
        """Something has happened that may let a command move on."""
        if not self._deferred and (self._waiting or self._flight or self._landed):
            self._deferred = True
            self._runtime.defer(self._advance)

    def on_coordinator_lost(self, node: str) -> None:
        if self._flight is not None and self._flight.holder == node:
            self._flight.holder = None
        self.review()

    def on_answer(self, answer: Answer) -> None:
        flight, outcome = self._flight, answer.outcome
        if flight is not None and (outcome.boot, outcome.number) == (
            self._peers.boot,
            flight.number,
        ):
            flight.answer = answer
            self._landed.append(flight)
            self._flight = None
            self._must_fence = False
            self.review()

    def _advance(self) -> None:
        self._deferred = False
        while self._landed and self._route.applied_everywhere(_version_of(self._landed[0])):
            self._complete(self._landed.popleft())
        if self._flight is None and self._waiting:
            self._flight = self._next_flight()
        if self._flight is not None and self._flight.holder is None:
            self._dispatch(self._flight)

    def _next_flight(self) -> _Flight:
        requests: list[_Request] = []
        size = 0
        while self._waiting and len(requests) < BATCH_COMMANDS_MAX and size < BATCH_BYTES_MAX:
            requests.append(self._waiting.popleft())
            size += len(requests[-1].command)
        self._number += 1
        expire = partial(self._expire, self._number)
        deadline = self._runtime.clock.call_later(CHANGE_TIMEOUT_MS, expire)
        return _Flight(self._number, requests, deadline)

    def _dispatch(self, flight: _Flight) -> None:
        flight.holder = self._route.coordinator()
        if flight.holder is not None:
            commands = [request.command for request in flight.requests]
            fence = self._must_fence or flight.was_sent
            flight.was_sent = True
            batch = Batch(self._peers.name, self._peers.boot, flight.number, commands, fence)
            self._route.forward(flight.holder, batch)
        elif (obstacle := self._route.obstacle()) is not None:
            self._give_up(flight, obstacle)

    def _expire(self, number: int) -> None:
        if self._flight is not None and self._flight.number == number:
            reason = "the cluster's voters did not answer in time"
            self._give_up(self._flight, reason)
            overdue_ms = self._runtime.clock.now_ms() - CHANGE_TIMEOUT_MS
            while self._waiting and self._waiting[0].submitted_ms <= overdue_ms:
                self._tell(self._waiting.popleft(), _refusal(reason))
        # A node that is reachable but does not catch up must not hold up answers for ever.
        while self._landed and self._landed[0].number <= number:
            self._complete(self._landed.popleft())

    def _give_up(self, flight: _Flight, reason: str) -> None:
        flight.deadline.cancel()
        self._flight = None
        self._must_fence |= flight.was_sent
        for request in flight.requests:
            self._tell(request, _unknown(reason) if flight.was_sent else _refusal(reason))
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
