"""The two roles of a replica, as far as queues and streams share them.

A *position* is whatever a leader measures its log by: batches for a queue, bytes for a stream.
"""

from collections.abc import Callable
from typing import Final

from warrenmq.core.catalog.records import Placement
from warrenmq.core.log.replica_log import ReplicaLog
from warrenmq.core.members.peers import Peers
from warrenmq.core.replication.control import Dismiss, Follow, Held
from warrenmq.core.replication.mirror_link import MirrorLink
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.runtime import Deferred, Runtime, Timer

# A joining mirror this close is waited for, which then costs the publishers one short pause.
CAUGHT_UP_BYTES: Final = 4 * 1024 * 1024
# A member that holds up a commit for this many checks leaves the set. Checks are counted instead
# of time, so that a stall of the leader itself is not held against its mirrors.
STALL_CHECK_MS: Final = 1_000
STALL_CHECKS_MAX: Final = 4
# A refusal mostly means that one of the two has yet to hear of a catalog change.
RETRY_FIRST_MS: Final = 5
RETRY_MAX_MS: Final = 1_000

_NOT_PROPOSED: Final = 0


class MirrorSession:
    """A leader's side of its session with one mirror."""

    def __init__(self, link: MirrorLink, session: int) -> None:
        self.node = link.node
        self.boot = link.boot
        self.session = session
        self.held_position = 0
        self.lag_bytes = 0

    def held(self, report: Held) -> None:
        raise NotImplementedError

    def is_whole(self) -> bool:
        """Whether the mirror lacks nothing up to `held_position`, nor any that was inherited."""
        raise NotImplementedError

    def lacking(self) -> int:
        """How many messages."""
        raise NotImplementedError

    def dismiss(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class LeaderRole:
    """Leads one log for one epoch, and decides which mirrors a commit waits for."""

    def __init__(
        self, runtime: Runtime, placement: Placement, on_mirror_news: Callable[[], None]
    ) -> None:
        # The scope of all the queue's work in this epoch. It closes with the leader, or at a fault.
        self.runtime = runtime
        self._on_mirror_news = on_mirror_news
        self.placement = placement
        # Called when more is committed, or `may_deliver` has changed.
        self.on_progress: Callable[[], None] = _nothing
        self.may_deliver = True
        self.senders: dict[str, MirrorSession] = {}
        # Mirrors that commits wait for although they are not in the set yet, each with the
        # placement version on which it was proposed.
        self._joining: dict[str, int] = {}
        self._awaited: list[str] = []
        self._committed_position = 0
        self._stall_checks = 0
        self._stall_check = Deferred(runtime, self._check_for_stall)
        self._list_awaited()

    def start_sender(self, link: MirrorLink, session: int, held: list[int]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def halt(self) -> None:
        """After a fault: write, send and commit nothing more."""
        raise NotImplementedError

    def _write(self) -> None:
        """Write what has been put off until the end of the turn."""

    def _commit(self) -> None:
        raise NotImplementedError

    def _oldest_uncommitted(self) -> int:
        """The position that the next commit needs. 0 if all is committed."""
        raise NotImplementedError

    def follow_placement(self, placement: Placement) -> None:
        """A later version in the same epoch."""
        self.placement = placement
        # A proposal made on an older version has committed by now, or never will.
        self._joining = {}
        for node in [node for node in self.senders if node not in placement.mirrors]:
            self.senders.pop(node).dismiss()
        self._list_awaited()
        for sender in self.senders.values():
            self._await_if_caught_up(sender)
        self._stall_checks = 0
        self._commit()

    def stop_sender(self, node: str) -> None:
        if node in self.senders:
            self.senders.pop(node).close()
        if self._joining.get(node) == _NOT_PROPOSED:
            del self._joining[node]
            self._list_awaited()
            self._commit()

    def mirror_left(self, node: str, session: int) -> None:
        if node in self.senders and self.senders[node].session == session:
            self.stop_sender(node)

    def held(self, node: str, session: int, report: Held) -> None:
        sender = self.senders.get(node)
        if sender is None or sender.session != session:
            return
        self._write()
        sender.held(report)
        self._commit()
        if self.placement.in_sync.get(node) != sender.boot and sender.is_whole():
            self._await_if_caught_up(sender)
            self._on_mirror_news()

    def caught_up_mirrors(self) -> dict[str, int]:
        """The mirrors that commits wait for and that hold all that is committed, with boots."""
        return {
            node: sender.boot
            for node, sender in self.senders.items()
            if node in self._awaited
            and sender.is_whole()
            and sender.held_position >= self._committed_position
        }

    def note_proposal(self, proposal: Placement) -> None:
        """It may commit at any later time, so the mirrors that it adds are always waited for."""
        for node in proposal.in_sync:
            if node in self._joining:
                self._joining[node] = self.placement.version

    def has_open_proposal(self) -> bool:
        return self.placement.version in self._joining.values()

    def laggards(self) -> list[str]:
        if self._stall_checks < STALL_CHECKS_MAX:
            return []
        position = self._oldest_uncommitted()
        return [node for node in self._awaited if self._held_by(node) < position]

    def _held_by(self, node: str) -> int:
        sender = self.senders.get(node)
        return 0 if sender is None else sender.held_position

    def _await_if_caught_up(self, sender: MirrorSession) -> None:
        if (
            sender.node not in self._awaited
            and sender.is_whole()
            and sender.lag_bytes <= CAUGHT_UP_BYTES
        ):
            self._joining[sender.node] = _NOT_PROPOSED
            self._list_awaited()

    def _list_awaited(self) -> None:
        members = [node for node in self.placement.in_sync if node != self.placement.leader]
        self._awaited = members + list(self._joining)

    def _check_for_stall(self) -> None:
        if not self._oldest_uncommitted():
            return
        self._stall_check.request_after(STALL_CHECK_MS)
        self._stall_checks += 1
        laggards = self.laggards()
        for node in laggards:
            # It must start a new session before it is waited for again.
            if node in self.senders:
                self.senders[node].dismiss()
            self.stop_sender(node)
        if laggards:
            self._on_mirror_news()


class MirrorRole:
    """Follows one leader, in sessions that it asks for."""

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        outbox: PeerOutbox,
        queue_id: int,
        placement: Placement,
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._outbox = outbox
        self._queue_id = queue_id
        self.placement = placement
        self._session = 0
        self._retry: Timer | None = None
        self._retry_ms = RETRY_FIRST_MS

    def receive(self, session: int, item: object) -> None:
        """What the leader sends of its log."""
        raise NotImplementedError

    def pause_refills(self, is_paused: bool) -> None:
        raise NotImplementedError

    def _holdings(self) -> list[int]:
        """For `Follow.held`."""
        raise NotImplementedError

    def _is_behind(self) -> bool:
        """Whether asking now would only pile up more in memory, for a disk that is slow."""
        raise NotImplementedError

    def ask(self) -> None:
        """Start a new session, if the leader can be reached."""
        self.close()
        if self._peers.is_up(self.placement.leader):
            self._session = self._runtime.random.getrandbits(62) + 1
            self._send(Follow(self.placement.version, self._holdings()))

    def ask_again(self) -> None:
        """Messages were lost, of which this session's leader knows nothing."""
        if self._session:
            self.close()
            self._ask_later()

    def follow_placement(self, placement: Placement) -> None:
        self.placement = placement
        if not self._session:
            self.ask()

    def dismissed(self, session: int) -> None:
        if session == self._session:
            self.close()
            self._ask_later()

    def leave(self) -> None:
        if self._session:
            self._send(Dismiss())
        self.close()

    def close(self) -> None:
        self._session = 0
        if self._retry is not None:
            self._retry.cancel()
            self._retry = None

    def _ask_later(self) -> None:
        self._retry = self._runtime.call_later(self._retry_ms, self._ask_unless_behind)
        self._retry_ms = min(2 * self._retry_ms, RETRY_MAX_MS)

    def _ask_unless_behind(self) -> None:
        if self._is_behind():
            self._ask_later()
        else:
            self.ask()

    def _send(self, item: Follow | Held | Dismiss) -> None:
        self._outbox.send(self.placement.leader, self._queue_id, self._session, item)


class LocalCopy:
    """This node's log of a queue or of a stream, and the roles that can be played with it."""

    def __init__(self, log: ReplicaLog) -> None:
        self.log = log

    def lead(
        self, runtime: Runtime, placement: Placement, on_mirror_news: Callable[[], None]
    ) -> LeaderRole:
        raise NotImplementedError

    def mirror(self, runtime: Runtime, placement: Placement) -> MirrorRole:
        raise NotImplementedError

    def delete(self) -> None:
        raise NotImplementedError


def _nothing() -> None:
    pass
