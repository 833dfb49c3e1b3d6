"""Direct reply-to: replies go straight to the channel that asked, on any node, with no queue.

A channel's reply name is `amq.rabbitmq.reply-to.<boot of its node>.<random>`. As in RabbitMQ, a
reply is delivered at most once, and is dropped if its channel has gone.
"""

from collections.abc import Callable
from typing import Final, final

from msgspec import msgpack

from warrenmq.core.broker.replies.records import (
    DirectReply,
    ReplyQueueAnswer,
    ReplyQueueQuery,
    decode_record,
)
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.scan import DIRECT_REPLY_TO
from warrenmq.core.runtime import Runtime

REPLY_PREFIX: Final = DIRECT_REPLY_TO + b"."


@final
class DirectReplies:
    def __init__(self, runtime: Runtime, peers: Peers, catalog: Catalog) -> None:
        self._runtime = runtime
        self._peers = peers
        self._catalog = catalog
        # By vhost and name, so that no reply crosses from one vhost to another.
        self._receivers: dict[tuple[str, bytes], Callable[[Message], None]] = {}
        # By the node that was asked, then by the question's number.
        self._questions: dict[str, dict[int, Callable[[bool], None]]] = {}
        self._last_question = 0
        peers.listen(Topic.REPLIES, self._received)
        peers.watch(self._reach_changed)

    def open(self, vhost: str, receiver: Callable[[Message], None]) -> bytes:
        secret = self._runtime.random.randbytes(16).hex().encode()
        name = _prefix_for(self._peers.boot) + secret
        self._receivers[vhost, name] = receiver
        return name

    def close(self, vhost: str, name: bytes) -> None:
        del self._receivers[vhost, name]

    def send(self, vhost: str, name: bytes, message: Message) -> bool:
        """False if it is known here that nobody will get it."""
        receiver = self._receivers.get((vhost, name))
        if receiver is not None:
            receiver(message)
            return True
        node = self._other_node_of(name)
        if node is not None:
            self._tell(
                node,
                DirectReply(
                    vhost, name, message.address, message.properties, message.body, message.origin
                ),
            )
        return node is not None

    def ask(self, vhost: str, name: bytes, done: Callable[[bool], None]) -> None:
        """Find out whether a channel is still waiting for replies under `name`."""
        node = self._other_node_of(name)
        if node is None:
            done((vhost, name) in self._receivers)
            return
        self._last_question += 1
        self._questions.setdefault(node, {})[self._last_question] = done
        self._tell(node, ReplyQueueQuery(self._last_question, vhost, name))

    def _other_node_of(self, name: bytes) -> str | None:
        for node in self._catalog.members:
            is_other = node != self._peers.name and self._peers.is_up(node)
            if is_other and name.startswith(_prefix_for(self._peers.boot_of(node))):
                return node
        return None

    def _tell(self, node: str, record: object) -> None:
        self._peers.send(node, Topic.REPLIES, msgpack.encode(record))

    def _received(self, node: str, payload: bytes) -> None:
        record = decode_record(payload)
        if isinstance(record, DirectReply):
            receiver = self._receivers.get((record.vhost, record.name))
            if receiver is not None:
                receiver(
                    Message(
                        record.address,
                        record.properties,
                        record.body,
                        False,
                        0,
                        NO_TTL,
                        origin=record.origin,
                    )
                )
        elif isinstance(record, ReplyQueueQuery):
            self._tell(
                node,
                ReplyQueueAnswer(record.number, (record.vhost, record.name) in self._receivers),
            )
        elif record.number in self._questions.get(node, {}):
            self._questions[node].pop(record.number)(record.exists)

    def _reach_changed(self, node: str) -> None:
        for done in self._questions.pop(node, {}).values():
            done(False)


def _prefix_for(boot: int) -> bytes:
    return REPLY_PREFIX + f"{boot:x}.".encode()
