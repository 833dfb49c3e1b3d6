"""A node's streams. It is made when the first one is met, so that others pay nothing."""

from functools import partial
from typing import final

from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.forwarding.proxy.attachment import ProxyContext
from warrenmq.core.forwarding.streams.holdings import ChunkHoldings
from warrenmq.core.forwarding.streams.leader import StreamLeader
from warrenmq.core.forwarding.streams.proxy import StreamProxy
from warrenmq.core.log.storage import Storage
from warrenmq.core.replication.context import ReplicaContext
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.roles import LeaderRole, LocalCopy
from warrenmq.core.replication.streams.copy import StreamCopy
from warrenmq.core.replication.streams.leader import StreamLogLeader
from warrenmq.core.streams.store import StreamStore


@final
class StreamService:
    def __init__(self, context: ProxyContext, from_leader: PeerOutbox, storage: Storage) -> None:
        self._context = context
        self._catalog = context.catalog
        self._from_leader = from_leader
        self.store = StreamStore(context.runtime, storage.folder, storage.stream_files)
        storage.stream_files = {}
        self._holdings = ChunkHoldings()
        self._proxies: dict[int, StreamProxy] = {}
        self.leaders: dict[int, StreamLeader] = {}

    def delete_strays(self) -> None:
        """Only with a current catalog."""

        def is_here(stream_id: int) -> bool:
            placement, me = self._catalog.placements.get(stream_id), self._context.peers.name
            return placement is not None and (me == placement.leader or me in placement.mirrors)

        self.store.keep_only(is_here)

    def proxy(self, queue: Queue) -> StreamProxy:
        """It lives as long as the stream, since its numbering is how repeats are recognised."""
        proxy = self._proxies.get(queue.id)
        if proxy is None:
            proxy = StreamProxy(self._context, self.store, self._holdings, queue)
            if queue.id in self._catalog.placements:
                self._proxies[queue.id] = proxy
        return proxy

    def open_copy(self, context: ReplicaContext, queue: Queue) -> LocalCopy:
        return StreamCopy(context, self.store, queue.id)

    def leader_changed(self, queue: Queue, role: LeaderRole | None) -> None:
        if isinstance(role, StreamLogLeader):
            leader = self.leaders[queue.id] = StreamLeader(self._from_leader, queue, role)
            leader.configure(self._catalog.settings_of(queue))
        elif queue.id in self.leaders:
            self.leaders.pop(queue.id).close()

    def record_changed(self, old: object, new: object) -> None:
        if isinstance(new, Placement) and new.queue_id in self._proxies:
            self._proxies[new.queue_id].placement_changed(new)
        elif isinstance(old, Placement) and old.queue_id in self._proxies:
            self._proxies.pop(old.queue_id).placement_changed(None)

    def configure(self, stream_id: int) -> None:
        leader = self.leaders.get(stream_id)
        if leader is not None:
            leader.runtime.run(partial(leader.configure, self._catalog.settings_of(leader.queue)))

    def reach_changed(self, node: str) -> None:
        for leader in self.leaders.values():
            leader.link_changed(node)
        for proxy in list(self._proxies.values()):
            proxy.reach_changed(node)

    def to_leader(self, node: str, stream_id: int, session: int, item: object) -> None:
        leader = self.leaders[stream_id]
        try:
            leader.receive(node, session, item)
        except Exception as error:
            leader.runtime.fail(error)

    def to_proxy(self, stream_id: int, session: int, item: object) -> None:
        proxy = self._proxies.get(stream_id)
        if proxy is not None:
            try:
                proxy.receive(session, item)
            except Exception as error:
                proxy.runtime.fail(error)
