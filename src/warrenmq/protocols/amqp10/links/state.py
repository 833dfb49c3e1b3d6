"""What both directions of a link have."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64

from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.errors import BrokerError


@final
class LinkState:
    def __init__(
        self,
        name: str,
        handle: i64,
        address: str | None,
        send_mode: i64,
        message_max: i64,
        fail: Callable[[BrokerError], None],
    ) -> None:
        self.name = name
        self.handle = handle
        # None for the anonymous terminus.
        self.address = address
        self.send_mode = send_mode
        # 0 is no limit.
        self.message_max = message_max
        # Ends the link, or its session if the error is of that scope.
        self.fail = fail
        self.is_open = True
        self.delivery_count: i64 = 0
        self.credit: i64 = 0
        # Its deliveries that await an outcome, from the client or from their queues.
        self.unsettled: i64 = 0
        # Those of the queue that it reads.
        self.traffic = Traffic()
        # Whether that queue keeps what a `modified` or `released` outcome says of a message.
        self.keeps_outcomes = False
        self.reads_stream = False
        # The queue that was made for it and goes with it, or 0.
        self.dynamic_queue_id = 0
