"""One link to each other member of the cluster, kept up, and reported to `Peers`.

Either side dials a member that it has no link to, because only dialling tells a dead node from a
silent one. When both succeed, the node whose name sorts first picks the connection to keep.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Final

from msgspec import DecodeError

from warrenmq.core.catalog.levels import LEVEL_0_1, TOP_LEVEL, too_old
from warrenmq.core.catalog.records import Member
from warrenmq.core.framing import BULK, CALLS, URGENT, ProtocolError
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.runtime import Runtime
from warrenmq.server.links.calls import address_of
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.links.errors import UnreachableError, WrongCookieError
from warrenmq.server.links.failures import cause_of, unreachable
from warrenmq.server.links.messages import (
    OWN_TOPIC,
    PROTOCOL_VERSION,
    Accept,
    Hello,
    Identity,
    Refusal,
    version_refusal,
)
from warrenmq.server.links.stream import Stream, dial, dial_core

log = logging.getLogger(__name__)

# A frozen leader's queues wait about this long; much shorter and a brief stall deposes a live one.
SUSPECT_AFTER_MS: Final = 2_000
# Leaves room to lose several heartbeats and still count as alive.
HEARTBEAT_MS: Final = 250
assert 4 * HEARTBEAT_MS < SUSPECT_AFTER_MS

_GREETING_SECONDS: Final = 3.0
# A killed process may still accept a connection for an instant, so the first retries are quick.
_REDIAL_FIRST_SECONDS: Final = 0.005
_REDIAL_MAX_SECONDS: Final = 0.5
# Each such attempt is a warning in the other node's log.
_REDIAL_WRONG_COOKIE_SECONDS: Final = 10.0
# Attempts that fail sooner are routine: two nodes rarely learn of each other at the same moment.
_REPORT_FROM_ATTEMPT: Final = 6
_LANES: Final[dict[int, int]] = {
    Topic.CATALOG: URGENT,
    Topic.MEMBERSHIP: URGENT,
    Topic.ADMIN: CALLS,
}


@dataclass(slots=True)
class _Link:
    stream: Stream
    greeting: Hello
    silent_beats: int = 0


class Mesh:
    """This node's links. It dials, greets, sends heartbeats and passes payloads to `Peers`."""

    def __init__(
        self,
        runtime: Runtime,
        credentials: LinkCredentials,
        name: str,
        node_id: str,
        boot: int,
        holds_level: bool = False,
        socket_of: Callable[[str], str | None] | None = None,
    ) -> None:
        self._socket_of = socket_of
        self.peers = Peers(name, boot, runtime.clock, self)
        self._runtime = runtime
        self._clock = runtime.clock
        self._credentials = credentials
        self._identity = Identity("", name, node_id)
        self._holds_level = holds_level
        self._level = LEVEL_0_1
        self._members: dict[str, Member] = {}
        self._links: dict[str, _Link] = {}
        self._diallers: dict[str, asyncio.Task[None]] = {}
        self._closed = False
        self._heartbeat = self._clock.call_later(HEARTBEAT_MS, self._send_heartbeats)

    def set_members(
        self, cluster_id: str, members: Iterable[Member], level: int = LEVEL_0_1
    ) -> None:
        """Keep links to those of these members that support `level`. `Peers` hears of it later."""
        if self._closed:
            return
        before = self._members
        self._level = level
        self._identity = Identity(cluster_id, self._identity.name, self._identity.node_id)
        self._members = {m.name: m for m in members if m.name != self._identity.name}
        for name in before.keys() - self._members.keys():
            self._stop_dialling(name)
        for name, member in self._members.items():
            if name not in self._links and before.get(name) != member:
                self._start_dialling(name)
        self._clock.call_soon(self._drop_unwanted_links)

    def greeting_of(self, node: str) -> Hello | None:
        """How a node that is up, or this one, has introduced itself."""
        if node == self._identity.name:
            return self._hello(self._identity)
        link = self._links.get(node)
        return None if link is None else link.greeting

    def send(self, node: str, topic: int, payload: bytes) -> None:
        link = self._links.get(node)
        if link is not None:
            link.stream.send(topic, payload, _LANES.get(topic, BULK))

    def send_now(self, node: str, payloads: list[tuple[int, bytes]]) -> None:
        link = self._links.get(node)
        if link is not None:
            for topic, payload in payloads:
                link.stream.add(topic, payload, _LANES.get(topic, BULK))
            link.stream.flush()

    def close(self) -> None:
        """End every link after what was sent on it, without a word to our own `Peers`."""
        self.peers.say_goodbye()
        self._closed = True
        self._members = {}
        self._heartbeat.cancel()
        for name in list(self._diallers):
            self._stop_dialling(name)
        for link in self._links.values():
            link.stream.close()
        self._links.clear()

    async def answer(self, stream: Stream, hello: Hello) -> bool:
        """Take a connection that another node dialled. Returns whether it became the link."""
        if refusal := self._check(hello):
            stream.send_message(refusal)
            return False
        stream.send_message(self._hello(hello.sender))
        async with asyncio.timeout(_GREETING_SECONDS):
            return await self._choose_link(stream, hello)

    def _hello(self, receiver: Identity) -> Hello:
        return Hello(
            PROTOCOL_VERSION,
            self._identity,
            self.peers.boot,
            receiver,
            TOP_LEVEL,
            self._holds_level,
        )

    def _identity_of(self, name: str) -> Identity | None:
        member = self._members.get(name)
        return Identity(self._identity.cluster_id, name, member.node_id) if member else None

    def _check(self, hello: Hello) -> Refusal | None:
        me, wanted, sender = self._identity, hello.receiver, hello.sender
        if hello.protocol != PROTOCOL_VERSION:
            return version_refusal(me.name, hello.protocol)
        if wanted.name != me.name:
            return Refusal(f"the node on that port is {me.name}", gone=True)
        if wanted.node_id != me.node_id:
            return Refusal(f"{me.name} has been reset, or has lost its data folder", gone=True)
        if not me.cluster_id:
            return Refusal(f"{me.name} is still starting")
        if sender.cluster_id != me.cluster_id:
            return Refusal(f"{me.name} belongs to another cluster", gone=True)
        if sender != self._identity_of(sender.name):
            return Refusal(f"{me.name} does not know this {sender.name} as a member")
        if hello.level < self._level:
            return Refusal(too_old(sender.name, self._level))
        return None

    async def _choose_link(self, stream: Stream, hello: Hello) -> bool:
        name = hello.sender.name
        if self._identity.name < name:
            current = self._links.get(name)
            # Should the current link be broken, that will show within the time for silence.
            if current is not None and current.greeting.boot == hello.boot:
                stream.send_message(Refusal(f"{self._identity.name} has a link already"))
                return False
            stream.send_message(Accept())
        elif not isinstance(await stream.receive_message(), Accept) or self._check(hello):
            return False
        self._link_up(_Link(stream, hello))
        return True

    def _link_up(self, link: _Link) -> None:
        name, boot = link.greeting.sender.name, link.greeting.boot
        self._stop_dialling(name)
        if replaced := self._links.pop(name, None):
            replaced.stream.close()
            # While the old link's end is announced, nothing may slip into the new one.
            self._runtime.run(partial(self.peers.link_down, name, replaced.greeting.boot != boot))
        self._links[name] = link
        log.info("node %s is up", name)
        self._runtime.run(partial(self.peers.link_up, name, boot))
        link.stream.attach(partial(self._received, name), partial(self._link_lost, name))

    def _received(self, name: str, topic: int, payload: bytes) -> None:
        try:
            self.peers.received(name, topic, payload)
        except Exception as error:
            # What could not be decoded has changed nothing.
            if topic == Topic.CATALOG and not isinstance(error, DecodeError):
                self._runtime.supervisor.fatal(error)
            else:
                self._runtime.supervisor.fault(f"the link to {name}", error)
            # All that the two nodes had in progress ends with the link, and is begun again.
            if link := self._links.get(name):
                link.stream.fail(error)

    def _link_lost(self, name: str, error: Exception) -> None:
        del self._links[name]
        log.warning("lost the link to %s: %s", name, cause_of(error))
        if name in self._members:
            self._start_dialling(name)
        self._runtime.run(partial(self.peers.link_down, name, dead=False))

    def _drop_unwanted_links(self) -> None:
        for name, link in list(self._links.items()):
            is_former = link.greeting.sender != self._identity_of(name)
            if is_former or link.greeting.level < self._level:
                del self._links[name]
                link.stream.close()
                if name in self._members:
                    self._start_dialling(name)
                self.peers.link_down(name, dead=is_former, stopped=is_former)

    def _send_heartbeats(self) -> None:
        self._heartbeat = self._clock.call_later(HEARTBEAT_MS, self._send_heartbeats)
        for link in list(self._links.values()):
            # Counting beats, not time, makes a stall of our own loop cost the peers one beat.
            link.silent_beats = 0 if link.stream.has_read else link.silent_beats + 1
            link.stream.has_read = False
            if link.silent_beats * HEARTBEAT_MS >= SUSPECT_AFTER_MS:
                link.stream.fail(ConnectionError(f"it was silent for {SUSPECT_AFTER_MS} ms"))
            else:
                link.stream.send(OWN_TOPIC, b"", URGENT)

    def _start_dialling(self, name: str) -> None:
        self._stop_dialling(name)
        self._diallers[name] = asyncio.create_task(self._dial_until_linked(name))

    def _stop_dialling(self, name: str) -> None:
        dialler = self._diallers.pop(name, None)
        if dialler is not None and dialler is not asyncio.current_task():
            dialler.cancel()

    async def _dial_until_linked(self, name: str) -> None:
        pause, attempts, reported = _REDIAL_FIRST_SECONDS, 0, ""
        while True:
            try:
                if await self._dial(self._members[name]):
                    return
            except UnreachableError as error:
                attempts += 1
                if isinstance(error, WrongCookieError):
                    pause, attempts = _REDIAL_WRONG_COOKIE_SECONDS, _REPORT_FROM_ATTEMPT
                # The supervisor reports what becomes of this machine's cores.
                is_news = str(error) != reported and not self._core_socket(name)
                if attempts >= _REPORT_FROM_ATTEMPT and is_news:
                    reported = str(error)
                    log.warning("%s", reported)
                # As a callback, so that a watcher's bug cannot end the dialling.
                self._clock.call_soon(partial(self._not_reached, name, error))
            await asyncio.sleep(pause)
            pause = min(2 * pause, _REDIAL_MAX_SECONDS)

    def _not_reached(self, name: str, error: UnreachableError) -> None:
        if name in self._diallers:
            self.peers.link_down(name, error.refused, stopped=error.gone)

    def _core_socket(self, name: str) -> str | None:
        return self._socket_of(name) if self._socket_of else None

    async def _dial(self, member: Member) -> bool:
        address = address_of(member)
        receiver = Identity(self._identity.cluster_id, member.name, member.node_id)
        path = self._core_socket(member.name)
        stream, linked = None, False
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                stream = await (dial_core(path) if path else dial(self._credentials, address))
                stream.send_message(self._hello(receiver))
                answer = await stream.receive_message()
                if not isinstance(answer, Hello | Refusal):
                    raise ProtocolError("it did not answer the greeting")
                if isinstance(answer, Hello) and answer.level < self._level:
                    answer = Refusal(too_old(member.name, self._level))
                if isinstance(answer, Hello) and not self._check(answer):
                    linked = await self._choose_link(stream, answer)
        except (OSError, UnicodeError, ProtocolError) as error:
            raise unreachable(address, error) from error
        finally:
            if stream is not None and not linked:
                stream.close()
        if isinstance(answer, Refusal):
            raise UnreachableError(f"cannot link to {address}: {answer.reason}", gone=answer.gone)
        return linked
