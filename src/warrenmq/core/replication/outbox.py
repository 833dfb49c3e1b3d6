"""Batches the items that queues send to other nodes, into one payload per node and turn."""

from collections import deque
from collections.abc import Callable
from typing import Any, Final, final

from msgspec import Raw

from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.log.bodies.registry import BodyRegistry
from warrenmq.core.log.message_batch import MessageBatch, decode_message_batch
from warrenmq.core.log.records import encode
from warrenmq.core.log.storage import Storage
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.replication.bodies.records import (
    NOTES,
    NOTES_MARK,
    BodyAck,
    Notes,
    decoder_with,
    encoder_with,
)
from warrenmq.core.replication.bodies.transfer import BodyReceiver, BodySender, BodyTransfer
from warrenmq.core.runtime import Deferred, Runtime

# Items that carry this many bytes of messages end a payload, which a link limits in size.
PAYLOAD_BYTES: Final = 8 * 1024 * 1024
# A body is kept for between one and two of these after the last item that referred to it.
RELEASE_EVERY_MS: Final = 100


@final
class _PeerBuffer:
    """The body transfers and waiting items for one node, for as long as its link lasts."""

    def __init__(self, bodies: BodyRegistry) -> None:
        self.sender = BodySender(bodies)
        self.receiver = BodyReceiver(bodies)
        # By queue, the encoded items from the first on whose bodies have yet to arrive.
        self.held_back: dict[int, deque[tuple[bytes, list[BodyTransfer]]]] = {}
        self._transfers: list[BodyTransfer] = []
        self._encode = encoder_with(self._flatten).encode

    def encode(self, value: object) -> tuple[bytes, list[BodyTransfer]]:
        self._transfers = []
        return self._encode(value), self._transfers

    def _flatten(self, message_batch: MessageBatch) -> object:
        """Large bodies are left out, and named by their positions and keys."""
        if not message_batch.has_large():
            return message_batch.encoded()
        positions = message_batch.large_positions()
        transfers = [
            self.sender.offer(message_batch.messages[position].body) for position in positions
        ]
        self._transfers.extend(transfers)
        keys: list[int] = [transfer.body.key for transfer in transfers]
        return [message_batch.without_bodies(positions).encoded(), positions, keys]


@final
class _LocalItem:
    """Unlike a tuple, it holds its numbers without allocating them."""

    def __init__(self, queue_id: int, session: int, item: object) -> None:
        self.queue_id = queue_id
        self.session = session
        self.item = item


@final
class PeerOutbox:
    """Sends and receives the items of one topic, each addressed to one session of one queue.

    A queue's items keep their order. What a node sends to itself takes the same path, except that
    it is not encoded.
    """

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        storage: Storage,
        topic: Topic,
        envelopes: Any,
        receive: Callable[[str, int, int, Any], None],
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._storage = storage
        self._topic = topic
        self._decode = decoder_with(envelopes, self._unflatten).decode
        self._receive = receive
        self._name = peers.name
        self._local: list[_LocalItem] = []
        self._remote: dict[str, list[tuple[int, int, object]]] = {}
        self._remote_bytes = 0
        self._links: dict[str, _PeerBuffer] = {}
        self._flush = Deferred(runtime, peers.flush)
        self._release = Deferred(runtime, self._release_idle)
        peers.listen(topic, self._received)
        peers.watch(self._reach_changed)

    def send(self, node: str, queue_id: int, session: int, item: object, weight: int = 0) -> None:
        if node == self._name:
            if not self._local:
                self._runtime.defer(self._flush_local)
            self._local.append(_LocalItem(queue_id, session, item))
        else:
            if not self._remote:
                self._peers.send_at_flush(self._flush_remote)
                self._flush.request_write()
            items = self._remote.get(node)
            if items is None:
                items = self._remote[node] = []
            items.append((queue_id, session, item))
            self._remote_bytes += weight
            if self._remote_bytes >= PAYLOAD_BYTES:
                self._flush_remote()

    def _flush_local(self) -> None:
        items, self._local = self._local, []
        for each in items:
            self._receive(self._name, each.queue_id, each.session, each.item)

    def _flush_remote(self) -> None:
        remote, self._remote = self._remote, {}
        self._remote_bytes = 0
        for node, items in remote.items():
            if not self._peers.is_up(node):
                continue
            if self._storage.level < LEVEL_0_2:
                self._peers.send(node, self._topic, encode(items))
            else:
                self._send_items(node, self._link_to(node), items)

    def _link_to(self, node: str) -> _PeerBuffer:
        link = self._links.get(node)
        if link is None:
            link = self._links[node] = _PeerBuffer(self._storage.bodies)
        return link

    def _reach_changed(self, node: str) -> None:
        if node in self._links and not self._peers.is_up(node):
            link = self._links.pop(node)
            link.sender.close()
            link.receiver.close()

    def _send_items(
        self, node: str, link: _PeerBuffer, items: list[tuple[int, int, object]]
    ) -> None:
        if not link.held_back:
            payload, transfers = link.encode(items)
            if _have_arrived(transfers):
                if transfers:
                    self._send_offers(node, link)
                    _stop_waiting(transfers)
                self._peers.send(node, self._topic, payload)
                return
            _stop_waiting(transfers)
        for item in items:
            link.held_back.setdefault(item[0], deque()).append(link.encode(item))
        self._send_offers(node, link)
        self._send_held_back(node, link, [item[0] for item in items])

    def _send_held_back(self, node: str, link: _PeerBuffer, queue_ids: list[int]) -> None:
        ready: list[Raw] = []
        size = 0
        for queue_id in queue_ids:
            items = link.held_back.get(queue_id)
            while items and _have_arrived(items[0][1]):
                item, transfers = items.popleft()
                _stop_waiting(transfers)
                ready.append(Raw(item))
                size += len(item)
                if size >= PAYLOAD_BYTES:
                    self._peers.send(node, self._topic, encode(ready))
                    ready, size = [], 0
            if not items:
                link.held_back.pop(queue_id, None)
        if ready:
            self._peers.send(node, self._topic, encode(ready))

    def _send_offers(self, node: str, link: _PeerBuffer) -> None:
        link.sender.trim()
        self._send_notes(node, link)
        if link.sender.has_transfers():
            self._release.request_after(RELEASE_EVERY_MS)

    def _send_notes(self, node: str, link: _PeerBuffer) -> None:
        if link.sender.notes:
            notes, link.sender.notes = link.sender.notes, []
            self._peers.send(node, self._topic, encode(Notes(notes)))

    def _release_idle(self) -> None:
        for node, link in self._links.items():
            link.sender.release_idle()
            self._send_notes(node, link)
            if link.sender.has_transfers():
                self._release.request_after(RELEASE_EVERY_MS)

    def _received(self, node: str, payload: bytes) -> None:
        if payload.startswith(NOTES_MARK):
            self._take_notes(node, self._link_to(node), NOTES.decode(payload))
            return
        # With its type known, compiled code unpacks each tuple without an iterator.
        items: list[tuple[int, int, object]] = self._decode(payload)
        for queue_id, session, item in items:
            self._receive(node, queue_id, session, item)

    def _take_notes(self, node: str, link: _PeerBuffer, notes: Notes) -> None:
        has_news = False
        for note in notes.notes:
            if isinstance(note, BodyAck):
                has_news |= link.sender.acknowledged(note)
            elif (answer := link.receiver.take(note)) is not None:
                link.sender.notes.append(answer)
        self._send_notes(node, link)
        if has_news:
            self._send_held_back(node, link, list(link.held_back))

    def _unflatten(self, _kind: Any, value: Any) -> MessageBatch:
        if isinstance(value, bytes):
            return decode_message_batch(value)
        encoded, positions, keys = value
        messages = decode_message_batch(encoded).messages
        for position, key in zip(positions, keys, strict=True):
            body = self._storage.bodies.find(key)
            if body is None or body.data is None:
                raise ValueError("a message came without its body")
            body.arrivals += 1
            messages[position] = messages[position].with_body(body.data)
        return MessageBatch(messages)


def _have_arrived(transfers: list[BodyTransfer]) -> bool:
    return all(transfer.has_arrived for transfer in transfers)


def _stop_waiting(transfers: list[BodyTransfer]) -> None:
    for transfer in transfers:
        transfer.waiting -= 1
