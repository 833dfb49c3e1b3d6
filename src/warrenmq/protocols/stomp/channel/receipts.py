"""The receipts of SEND frames. Each means what a publisher confirm means."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.protocols.stomp.channel.context import ChannelContext
from warrenmq.protocols.stomp.codec.frames import receipt_frame

_REFUSED: Final = "a message was refused: its queue is full or unavailable, or this node is cut off"


@final
class Receipts(Publisher):
    """Queues answer in any order, as one needs an fsync or a mirror where another does not."""

    def __init__(self, context: ChannelContext) -> None:
        self._context = context
        self._issued: i64 = 0
        self.awaited: dict[int, bytes] = {}
        # For a message that went to several queues, the answers due beyond the last.
        self._more_due: dict[int, int] = {}
        self._has_refused = False

    def issue(self, receipt: bytes, queues: i64) -> i64:
        """The tag for a message that goes to that many queues."""
        if self._issued == 0:
            self._context.traffic.start_confirms()
        self._issued += 1
        self.awaited[self._issued] = receipt
        if queues > 1:
            self._more_due[self._issued] = queues - 1
        return self._issued

    def is_used(self) -> bool:
        return self._issued != 0

    def confirm(self, tag: i64, accepted: bool) -> None:
        # A fault here is the connection's, and must not reach the queue.
        try:
            self._confirm(tag, accepted)
        except Exception as error:
            self._context.runtime.fail(error)

    def _confirm(self, tag: i64, accepted: bool) -> None:
        if self._has_refused:
            return
        if not accepted:
            self._refuse(self.awaited[tag])
        elif self._more_due and tag in self._more_due:
            due = self._more_due.pop(tag) - 1
            if due != 0:
                self._more_due[tag] = due
        else:
            self._context.traffic.confirm += 1
            self._context.output.answer(receipt_frame(self.awaited.pop(tag)))

    def _refuse(self, receipt: bytes) -> None:
        """No receipt follows, as a client may take a later one to cover this message too."""
        self._has_refused = True
        context = self._context
        context.runtime.defer(lambda: context.fail(PreconditionFailedError(_REFUSED), receipt))
