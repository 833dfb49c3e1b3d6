"""Sends what a batch of work has for each node as one payload."""

from collections.abc import Callable
from typing import Any, Final, final

from warrenmq.log.log_records import decoder_for, encode
from warrenmq.members.peers import Peers, Topic
from warrenmq.runtime import Runtime

# Items that carry this many bytes of messages end a payload, which a link limits in size.
PAYLOAD_BYTES: Final = 8 * 1024 * 1024


@final
class Outbox:
    """Both ends of a topic. Each item is addressed to one session of one queue.

    What a node sends to itself takes the same path, except that it is not encoded.
    """

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        topic: Topic,
        envelopes: Any,
        receive: Callable[[str, int, int, Any], None],
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._topic = topic
        self._decoder = decoder_for(envelopes)
        self._receive = receive
        self._local: list[tuple[int, int, object]] = []
        self._remote: dict[str, list[tuple[int, int, object]]] = {}
        self._remote_bytes = 0
        peers.listen(topic, self._received)

    def send(self, node: str, queue_id: int, session: int, item: object, weight: int = 0) -> None:
        if node == self._peers.name:
            if not self._local:
                self._runtime.defer(self._flush_local)
            self._local.append((queue_id, session, item))
        else:
            if not self._remote:
                self._runtime.defer_write(self._flush_remote)
            self._remote.setdefault(node, []).append((queue_id, session, item))
            self._remote_bytes += weight
            if self._remote_bytes >= PAYLOAD_BYTES:
                self._flush_remote()

    def _flush_local(self) -> None:
        items, self._local = self._local, []
        for queue_id, session, item in items:
            self._receive(self._peers.name, queue_id, session, item)

    def _flush_remote(self) -> None:
        remote, self._remote = self._remote, {}
        self._remote_bytes = 0
        for node, items in remote.items():
            self._peers.send(node, self._topic, encode(items))

    def _received(self, node: str, payload: bytes) -> None:
        for queue_id, session, item in self._decoder.decode(payload):
            self._receive(node, queue_id, session, item)
