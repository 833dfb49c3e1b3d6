"""ACK and NACK."""

from typing import final

from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.consuming import ACK, REJECT, REQUEUE
from warrenmq.protocols.stomp.channel.context import ChannelContext
from warrenmq.protocols.stomp.channel.subscriptions import ID_SEPARATOR, Subscriptions
from warrenmq.protocols.stomp.channel.transactions import Transactions
from warrenmq.protocols.stomp.codec.errors import StompError, shown
from warrenmq.protocols.stomp.codec.frames import Frame


@final
class Settling:
    def __init__(
        self, context: ChannelContext, subscriptions: Subscriptions, transactions: Transactions
    ) -> None:
        self._context = context
        self._subscriptions = subscriptions
        self._transactions = transactions
        self._header = b"id" if context.terms.version == "1.2" else b"message-id"
        self._session_id: bytes = context.terms.session_id.encode()

    def settle(self, frame: Frame) -> None:
        message_id = frame.headers.get(self._header)
        if message_id is None:
            raise self._lacking(frame, "Missing header", "the")
        parts = message_id.rsplit(ID_SEPARATOR, 2)
        if len(parts) != 3 or not parts[2].isdigit() or len(parts[2]) > 18:
            raise self._lacking(frame, "Invalid header", "a valid")
        subscription, tag = self._subscriptions.by_tag.get(parts[0]), int(parts[2])
        # An id from before a reconnection, or from before an UNSUBSCRIBE, may name another message.
        if subscription is None or parts[1] != self._session_id or 0 < tag < subscription.first_tag:
            raise StompError(
                "Subscription not found",
                f'Message with id "{shown(message_id)}" has no subscription',
            )
        if tag == 0:
            raise PreconditionFailedError("unknown delivery tag 0")
        outcome = ACK
        if frame.command == b"NACK":
            requeues = frame.flag(b"requeue", self._context.settings.default_nack_requeue)
            outcome = REQUEUE if requeues else REJECT
        self._context.output.is_reader = True
        unacked = subscription.unacked
        if b"transaction" in frame.headers:
            self._transactions.add_settlement(frame, subscription, tag, outcome)
        elif subscription.is_cumulative:
            unacked.settle_through(tag, outcome)
        else:
            unacked.settle(unacked.take_one(tag), outcome)
        self._context.send_receipt(frame)

    def _lacking(self, frame: Frame, title: str, which: str) -> StompError:
        command, header = shown(frame.command), shown(self._header)
        return StompError(title, f'"{command}" must include {which} "{header}" header\n')
