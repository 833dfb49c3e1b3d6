"""A node's session with one queue's leader: finding it, losing it, and giving up on it."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.forwarding.control import Attach, Consume
from warrenmq.core.forwarding.proxy.claim import DeliveryClaim
from warrenmq.core.forwarding.proxy.publishing import UnconfirmedTotal
from warrenmq.core.members.peers import Peers
from warrenmq.core.replication.orphans import OrphanCleaner
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.succession import eligible, is_gone
from warrenmq.core.runtime import Deferred, Runtime, Timer

# A refusal mostly means that one of the two has yet to hear of a catalog change.
RETRY_FIRST_MS: Final = 5
RETRY_MAX_MS: Final = 500
# Clients wait this long for a queue whose nodes are all silent, unless they prove to have ended.
SILENCE_MAX_MS: Final = 10_000
# And this long for a failover that members are alive for, but that the store does not commit.
LEADERLESS_MAX_MS: Final = 30_000


@final
class ProxyContext:
    """The node's services and counters that all of its queue proxies share."""

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        orphans: OrphanCleaner,
        outbox: PeerOutbox,
    ) -> None:
        self.runtime = runtime
        self.peers = peers
        self.catalog = catalog
        self.orphans = orphans
        self.outbox = outbox
        self.unconfirmed = UnconfirmedTotal()
        # An unstored queue can come back after this node has given it up. Its new proxy starts
        # beyond every earlier one's batches, or the leader would take them for repeats.
        self.first_exclusive_batch = 1
        # From a random start, so that an answer to an earlier boot is never taken for ours.
        self._sessions = runtime.random.getrandbits(60)
        self._counter = 0

    def next_session(self) -> int:
        self._sessions += 1
        return self._sessions

    def next_number(self) -> int:
        self._counter += 1
        return self._counter


@final
class Attachment:
    def __init__(
        self,
        context: ProxyContext,
        runtime: Runtime,
        queue: Queue,
        on_flush: Callable[[], None],
        on_lost: Callable[[], None],
        consumers: Callable[[], list[Consume]],
    ) -> None:
        self._context = context
        self._runtime = runtime
        self._queue = queue
        self._queue_id = queue.id
        self._consumers = consumers
        self._on_lost = on_lost
        # 0 while there is none, not even one that is being asked for.
        self.session: i64 = 0
        self.attached = False
        self.leader = ""
        self.epoch = 0
        self.flush = Deferred(runtime, on_flush)
        self.claim = DeliveryClaim(0)
        self._seeking_since_ms = -1
        self._retry: Timer | None = None
        self._retry_ms = RETRY_FIRST_MS

    def send(self, item: object, weight: int = 0) -> None:
        self._context.outbox.send(self.leader, self._queue_id, self.session, item, weight)

    def send_settled(self) -> None:
        if self.claim.has_unsent:
            for settlement in self.claim.seal():
                self.send(settlement)

    def ask_leader(self) -> bool:
        """Ask for a session, unless that has been done or cannot be. Returns whether it did."""
        context = self._context
        placement = context.catalog.placements.get(self._queue_id)
        if placement is None or self.session or self._retry is not None:
            return False
        if not context.peers.is_up(placement.leader):
            return False
        self.leader, self.epoch = placement.leader, placement.epoch
        self.session = context.next_session()
        reclaim = self.claim.reclaim(self._consumers())
        self.send(Attach(context.peers.boot, placement.epoch, reclaim))
        return True

    def seek(self) -> bool:
        """Work towards a session. Returns False if clients should not wait for one."""
        context = self._context
        placement = context.catalog.placements.get(self._queue_id)
        if placement is None:
            return False
        now_ms = context.runtime.clock.now_ms()
        if self._seeking_since_ms < 0:
            self._seeking_since_ms = now_ms
        if not (self.ask_leader() or self.session) and self._retry is None:
            self._retry_later()
        return bool(self.session) or (
            now_ms - self._seeking_since_ms < LEADERLESS_MAX_MS and self._may_get_leader(placement)
        )

    def stop_seeking(self) -> None:
        """Nobody is waiting for a session."""
        self._seeking_since_ms = -1

    def accepted(self, claim_id: int) -> bool:
        """Returns whether the node's deliveries and consumers were reclaimed."""
        is_resumed = claim_id == self.claim.id != 0
        if not is_resumed:
            self.claim = DeliveryClaim(claim_id)
        self.attached = True
        self._seeking_since_ms = -1
        self._retry_ms = RETRY_FIRST_MS
        return is_resumed

    def forfeit(self) -> None:
        """What the node holds goes back to the queue, whenever that returns."""
        self.claim = DeliveryClaim(0)

    def refused(self) -> None:
        self.drop()
        self._retry_later()

    def drop(self) -> None:
        """End the session, and look for the leader again at once."""
        was_attached = self.attached
        self.session = 0
        self.attached = False
        if self._retry is not None:
            self._retry.cancel()
            self._retry = None
        self.flush.request()
        if was_attached:
            self._on_lost()

    def _may_get_leader(self, placement: Placement) -> bool:
        context = self._context
        replicas = eligible(placement)
        if context.catalog.settings_of(self._queue).promote_stale:
            replicas += placement.mirrors
        return not (
            all(is_gone(context.peers, node, SILENCE_MAX_MS) for node in replicas)
            or context.orphans.is_abandoned(self._queue)
        )

    def _retry_later(self) -> None:
        self._retry = self._runtime.call_later(self._retry_ms, self.drop)
        self._retry_ms = min(2 * self._retry_ms, RETRY_MAX_MS)
