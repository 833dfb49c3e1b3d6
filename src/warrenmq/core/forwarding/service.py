"""A node's queues: a proxy for each that its clients use, and those that it leads or mirrors."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Final, final

from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.kinds import STREAM
from warrenmq.core.catalog.parts import parts_of, whole_id
from warrenmq.core.catalog.records import Placement, Policy, Queue
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.control import FROM_LEADER, TO_LEADER, Attach, Detached
from warrenmq.core.forwarding.leader.context import LeaderContext
from warrenmq.core.forwarding.leader.queue_leader import QueueLeader
from warrenmq.core.forwarding.partitioned.proxy import PartitionedProxy
from warrenmq.core.forwarding.proxy.attachment import ProxyContext
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.queue_proxy import QueueProxy
from warrenmq.core.log.storage import Storage
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.members.placing import Placer
from warrenmq.core.queues.control import QueueCondition, QueueStatus
from warrenmq.core.queues.deaths import DeathCounts
from warrenmq.core.replication.context import ReplicaContext
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.replication.orphans import OrphanCleaner
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.replicas import Replicas
from warrenmq.core.replication.roles import LeaderRole, LocalCopy
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Runtime

if TYPE_CHECKING:
    from warrenmq.core.forwarding.streams.proxy import StreamProxy
    from warrenmq.core.forwarding.streams.service import StreamService

_QUEUES_PER_STEP: Final = 64


@final
class QueueService:
    """The way in to all queues. Make it before the links start, or early requests are lost."""

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        changes: Changes,
        router: Router,
        storage: Storage,
    ) -> None:
        self._runtime = runtime
        self._catalog = catalog
        self._storage = storage
        # None until a stream is met.
        self.streams: StreamService | None = None
        self._proxies: dict[int, QueueProxy] = {}
        self._partitioned: dict[int, PartitionedProxy] = {}
        # The handles of the router's outlets, by the ids that stand for those.
        self.outlets: dict[int, QueueHandle] = {}
        self._leaders: dict[int, QueueLeader] = {}
        # The ids of those that have yet to follow a change of the policies, or of their arguments.
        self._outdated: dict[int, None] = {}
        self.placer = Placer(catalog, peers, runtime.random)
        self._orphans = OrphanCleaner(runtime, peers, catalog, changes, self.placer)
        self._from_leader = PeerOutbox(
            runtime, peers, storage, Topic.FROM_LEADER, FROM_LEADER, self._to_proxy
        )
        to_leader = PeerOutbox(runtime, peers, storage, Topic.TO_LEADER, TO_LEADER, self._to_leader)
        self._proxy_context = ProxyContext(runtime, peers, catalog, self._orphans, to_leader)
        self.deaths = DeathCounts()
        self._leader_context = LeaderContext(
            peers, self._from_leader, catalog, changes, router, self.handle, self.deaths
        )
        self.replicas = Replicas(
            runtime, peers, catalog, changes, self.placer, storage, self._leader_changed, self._open
        )
        catalog.watch(self._catalog_changed)
        peers.watch(self._reach_changed)

    def start(self) -> None:
        """Call once the catalog is current."""
        if self._storage.stream_files or self.streams is not None:
            self._stream_service().delete_strays()
        self.replicas.start()
        self._orphans.start()

    def hand_over(self, done: Callable[[], None]) -> None:
        """Before a clean stop: let mirrors take over the queues that this node leads."""
        self.replicas.hand_over(done)

    def stop(self) -> None:
        self._orphans.stop()
        self.replicas.stop()

    def handle(self, queue: Queue) -> QueueHandle:
        if queue.id < 0:
            return self.outlets[queue.id]
        if queue.stream:
            return self.stream(queue)
        if not queue.partitions:
            return self.handle_of_part(queue)
        handle = self._partitioned.get(queue.id)
        if handle is None:
            parts = [self.handle_of_part(part) for part in parts_of(queue)]
            handle = PartitionedProxy(self._proxy_context, parts)
            if queue.id in self._catalog.placements:
                self._partitioned[queue.id] = handle
        return handle

    def stream(self, queue: Queue) -> "StreamProxy":
        return self._stream_service().proxy(queue)

    def handle_of_part(self, part: Queue) -> QueueProxy:
        """It lives as long as the queue, since its numbering is how repeats are recognised."""
        if part.stream:
            name = queue_name(part.vhost, part.name)
            raise PreconditionFailedError(
                f"{name} is a stream, whose messages cannot be browsed or moved"
            )
        handle = self._proxies.get(part.id)
        if handle is None:
            handle = QueueProxy(self._proxy_context, part)
            if part.id in self._catalog.placements:
                self._proxies[part.id] = handle
        return handle

    def led(self) -> list[int]:
        """The ids of the queues that this node leads."""
        return [*self._leaders, *(self.streams.leaders if self.streams else ())]

    def status_of(self, queue_id: int) -> QueueStatus | None:
        """None unless this node leads the queue."""
        leader = self._leaders.get(queue_id)
        if leader is None and self.streams is not None and queue_id in self.streams.leaders:
            return self.streams.leaders[queue_id].status()
        return None if leader is None else leader.status()

    def condition_of(self, queue_id: int) -> QueueCondition | None:
        """None unless this node leads the queue."""
        leader = self._leaders.get(queue_id)
        if leader is None and self.streams is not None and queue_id in self.streams.leaders:
            return self.streams.leaders[queue_id].condition()
        return None if leader is None else leader.condition()

    def add_up_lengths(self, ready: Counter[str], unacked: Counter[str]) -> Iterator[None]:
        """Of the queues that this node leads, by vhost, for a small part of `status_of`'s cost."""
        for number, leader in enumerate(list(self._leaders.values())):
            queue = leader.queue
            if self._leaders.get(queue.id) is leader and not queue.kind.is_hidden:
                ready[queue.vhost] += leader.ready()
                unacked[queue.vhost] += leader.unacked()
            if number % _QUEUES_PER_STEP == 0:
                yield
        for stream in self.streams.leaders.values() if self.streams else ():
            ready[stream.queue.vhost] += stream.messages()

    def failovers(self) -> int:
        return self.replicas.failovers()

    def is_abandoned(self, queue: Queue) -> bool:
        """Whether the queue went with its nodes, and only awaits deletion."""
        return self._orphans.is_abandoned(queue)

    def _stream_service(self) -> "StreamService":
        if self.streams is None:
            from warrenmq.core.forwarding.streams.service import StreamService

            self.streams = StreamService(self._proxy_context, self._from_leader, self._storage)
        return self.streams

    def _open(self, context: ReplicaContext, stream: Queue) -> LocalCopy:
        return self._stream_service().open_copy(context, stream)

    def _leader_changed(self, queue: Queue, log_leader: LeaderRole | None) -> None:
        if queue.kind is STREAM:
            self._stream_service().leader_changed(queue, log_leader)
            return
        if not isinstance(log_leader, LogLeader):
            # It is missing if a fault kept it from being made.
            if queue.id in self._leaders:
                self._leaders.pop(queue.id).close()
            return
        settings = self._catalog.settings_of(queue)
        leader = self._leaders[queue.id] = QueueLeader(
            self._leader_context, queue, settings, log_leader
        )
        inherited = log_leader.placement.epoch > 1
        leader.start(list(self._catalog.members) if inherited else [])

    def _catalog_changed(self, changes: list[Change]) -> None:
        policies_changed = False
        for old, new in changes:
            if self.streams is not None:
                self.streams.record_changed(old, new)
            if isinstance(new, Placement):
                handle = self._proxies.get(new.queue_id)
                if handle is not None:
                    handle.placement_changed(new)
                    if whole_id(handle.queue) in self._partitioned:
                        self._partitioned[whole_id(handle.queue)].leaders_changed()
            elif isinstance(old, Placement) and old.queue_id in self._proxies:
                self._partitioned.pop(old.queue_id, None)
                self._proxies.pop(old.queue_id).placement_changed(None)
            elif old is not None and isinstance(new, Queue):
                self._mark_outdated([part.id for part in parts_of(new)])
            policies_changed |= isinstance(old if new is None else new, Policy)
        if policies_changed:
            self._mark_outdated(self.led())

    def _mark_outdated(self, queue_ids: list[int]) -> None:
        if not self._outdated:
            self._runtime.in_slices(self._follow_settings())
        self._outdated.update(dict.fromkeys(queue_ids))

    def _follow_settings(self) -> Iterator[None]:
        while self._outdated:
            self._configure(self._outdated.popitem()[0])
            yield

    def _configure(self, queue_id: int) -> None:
        leader = self._leaders.get(queue_id)
        if leader is not None:
            leader.runtime.run(lambda: leader.configure(self._catalog.settings_of(leader.queue)))
        elif self.streams is not None:
            self.streams.configure(queue_id)

    def _reach_changed(self, node: str) -> None:
        for leader in list(self._leaders.values()):
            leader.runtime.run(partial(leader.link_changed, node))
        for handle in list(self._proxies.values()):
            handle.reach_changed(node)
        for whole in self._partitioned.values():
            whole.leaders_changed()
        if self.streams is not None:
            self.streams.reach_changed(node)

    def _to_leader(self, node: str, queue_id: int, session: int, item: object) -> None:
        if self._outdated and queue_id in self._outdated:
            del self._outdated[queue_id]
            self._configure(queue_id)
        leader = self._leaders.get(queue_id)
        if leader is not None:
            try:
                leader.receive(node, session, item)
            except Exception as error:
                leader.runtime.fail(error)
        elif self.streams is not None and queue_id in self.streams.leaders:
            self.streams.to_leader(node, queue_id, session, item)
        elif isinstance(item, Attach):
            suspension = self.replicas.suspension_of(queue_id) or ""
            self._from_leader.send(node, queue_id, session, Detached(suspension))

    def _to_proxy(self, _node: str, queue_id: int, session: int, item: object) -> None:
        handle = self._proxies.get(queue_id)
        if handle is not None:
            try:
                handle.receive(session, item)
            except Exception as error:
                handle.runtime.fail(error)
        elif self.streams is not None:
            self.streams.to_proxy(queue_id, session, item)
