"""One bridge on the node that runs it: its attempts, what each has opened, and its status."""

# Interpreted: it is not on a message's path.

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, TypeVar

from warrenmq.bridges.ends.base import End, FlowEnd
from warrenmq.bridges.ends.local import open_local
from warrenmq.bridges.ends.remote import open_remote
from warrenmq.bridges.moving import FlowOptions, MessageFlow, start_flow
from warrenmq.bridges.rights import OPERATOR, principal_for
from warrenmq.bridges.uris import BridgeUri
from warrenmq.client.errors import ClientError
from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.internal_users import InternalUsers
from warrenmq.core.errors import BrokerError

log = logging.getLogger(__name__)

_End = TypeVar("_End", bound=FlowEnd)

STARTING: Final = "starting"
RUNNING: Final = "running"
TERMINATED: Final = "terminated"

# So that a tiny `reconnect-delay` cannot keep the node busy.
_RECONNECT_MIN_SECONDS: Final = 0.1
_RETIRE_SECONDS: Final = 15.0
# In one outage, each reason is logged once.
_REASONS_LOGGED_MAX: Final = 16


class BridgeKey(NamedTuple):
    kind: str
    vhost: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} '{self.name}' in vhost '{self.vhost}'"


@dataclass(frozen=True, eq=False)
class BridgeSpec:
    """A bridge that should run."""

    key: BridgeKey
    # Any value. The bridge starts anew when it changes.
    definition: object = field(repr=False)
    # One attempt. If it raises there is another, and if it returns the bridge is over.
    run: Callable[["Bridge"], Awaitable[None]]
    # Whose rights its local ends have.
    user: str = OPERATOR
    # 0 is never.
    reconnect_seconds: float = 5.0
    # The node that must run it. Otherwise the cluster chooses, and prefers the one in `near`.
    node: str = ""
    near: str | Callable[[], str] = ""
    details: dict[str, Any] = field(default_factory=dict)
    # Clears up once it is dropped or defined anew, and is given its successor.
    retire: Callable[["Bridge", "BridgeSpec | None"], Awaitable[None]] | None = None

    def defines_same(self, other: "BridgeSpec") -> bool:
        return (self.definition, self.user) == (other.definition, other.user)


class Bridge:
    """Runs a spec again and again. It closes whatever an attempt has opened through it."""

    def __init__(self, spec: BridgeSpec, broker: Broker, users: InternalUsers) -> None:
        self.spec = spec
        self.broker = broker
        self.state = STARTING
        self.reason = ""
        self.details = dict(spec.details)
        # Whom its local ends have acted as, and where.
        self.user_names: set[str] = set()
        self.vhosts: set[str] = set()
        self._users = users
        self._since_ms = broker.runtime.clock.wall_ms()
        self._ends: list[FlowEnd] = []
        # Each with its source's vhost and queue, if that is local.
        self._flows: dict[MessageFlow, tuple[str, str] | None] = {}
        self._forwarded_before = 0
        self._logged: set[str] = set()

    async def open(self, uris: Sequence[BridgeUri], user: str | None = None) -> End:
        """The first that answers, in a random order, so that bridges spread over a cluster.

        A local end has the rights of `user`, or else of the spec's.
        """
        owner = self.spec.user if user is None else user
        return await self._open_any(uris, lambda uri: self._open(uri, owner))

    async def open_amqp10(self, uris: Sequence[BridgeUri], address: str) -> FlowEnd:
        """Likewise, for a link of AMQP 1.0 to that source or target."""
        from warrenmq.bridges.ends.amqp10 import open_amqp10

        name, body_max = self._connection_name(), self.broker.settings.max_message_size
        return await self._open_any(uris, lambda uri: open_amqp10(uri, name, address, body_max))

    async def _open_any(
        self, uris: Sequence[BridgeUri], open_one: Callable[[BridgeUri], Awaitable[_End]]
    ) -> _End:
        errors: list[ClientError] = []
        for uri in self.broker.runtime.random.sample(uris, len(uris)):
            try:
                end = await open_one(uri)
            except ClientError as error:
                errors.append(error)
            else:
                self._ends.append(end)
                return end
        raise errors[0] if len(errors) == 1 else ClientError("; ".join(sorted(map(str, errors))))

    async def start_flow(
        self, source: FlowEnd, queue: str, destination: FlowEnd, options: FlowOptions
    ) -> MessageFlow:
        flow = await self.start_flow_early(source, queue, destination, options)
        self.set_running()
        return flow

    async def start_flow_early(
        self, source: FlowEnd, queue: str, destination: FlowEnd, options: FlowOptions
    ) -> MessageFlow:
        """For a bridge that has more to do before it calls `set_running`."""
        flow = await start_flow(source, queue, destination, options)
        self._flows[flow] = (source.uri.vhost, queue) if source.uri.is_local else None
        return flow

    def set_running(self) -> None:
        if self.state != RUNNING:
            log.info("%s is running", self.spec.key)
            self._set_state(RUNNING, "")
            self._logged.clear()

    def status(self) -> dict[str, Any]:
        pumps = [flow.pump for flow in self._flows]
        return self.spec.key._asdict() | {
            "node": self.broker.peers.name,
            "state": self.state,
            "reason": self.reason,
            "since": self._since_ms,
            "forwarded": self._forwarded_before + sum(pump.forwarded for pump in pumps),
            "pending": sum(pump.pending() for pump in pumps),
            "obstacle": next(filter(None, (pump.obstacle() for pump in pumps)), ""),
            "details": self.details,
        }

    def obstacle_at(self, vhost: str, queue: str) -> str:
        """Why it does not pass on what it takes from that local queue, if it does not."""
        flows = [flow for flow, source in self._flows.items() if source == (vhost, queue)]
        return flows[0].pump.obstacle() if flows else ""

    async def run(self) -> None:
        spec = self.spec
        while True:
            try:
                await spec.run(self)
                self._set_state(TERMINATED, "it has finished")
                return
            except Exception as error:
                self._note_failure(error)
            finally:
                await self.close_ends()
            if not spec.reconnect_seconds:
                return
            await asyncio.sleep(max(spec.reconnect_seconds, _RECONNECT_MIN_SECONDS))

    async def retire(self, successor: BridgeSpec | None) -> None:
        if self.spec.retire is None:
            return
        try:
            async with asyncio.timeout(_RETIRE_SECONDS):
                await self.spec.retire(self, successor)
        except (ClientError, BrokerError, TimeoutError) as error:
            cause = str(error) or "no answer in time"
            log.warning("could not clear up after %s: %s", self.spec.key, cause)
        finally:
            await self.close_ends()

    async def close_ends(self) -> None:
        """Once this returns, the source has had every acknowledgement that it can get."""
        try:
            await asyncio.gather(*(flow.stop() for flow in self._flows))
            await asyncio.gather(*(end.close() for end in self._ends))
        finally:
            for flow in self._flows:
                flow.pump.stop()
                self._forwarded_before += flow.pump.forwarded
            for end in self._ends:
                end.abort()
            self._flows, self._ends = {}, []

    def _connection_name(self) -> str:
        return f"{self.spec.key.kind.capitalize()} {self.spec.key.name}"

    async def _open(self, uri: BridgeUri, owner: str) -> End:
        name = self._connection_name()
        if not uri.is_local:
            return await open_remote(uri, name, self.broker.settings.max_message_size)
        self.user_names |= {owner, uri.user or OPERATOR}
        self.vhosts.add(uri.vhost)
        principal = await principal_for(self.broker, self._users, uri, owner)
        return await open_local(self.broker, uri, principal, name)

    def _note_failure(self, error: Exception) -> None:
        is_expected = isinstance(error, ClientError | BrokerError)
        reason = str(error) if is_expected else "an internal error, which the log has"
        if reason not in self._logged and len(self._logged) < _REASONS_LOGGED_MAX:
            self._logged.add(reason)
            trace = None if is_expected else error
            log.warning("%s has stopped: %s", self.spec.key, reason, exc_info=trace)
        if reason != self.reason:
            self._set_state(TERMINATED, reason)

    def _set_state(self, state: str, reason: str) -> None:
        self.state, self.reason = state, reason
        self._since_ms = self.broker.runtime.clock.wall_ms()
