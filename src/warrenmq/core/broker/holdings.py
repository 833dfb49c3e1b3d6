"""What a client holds unacknowledged, and why it takes no more, whatever its protocol."""

from typing import Final, final

from warrenmq.core.catalog.records import Queue

# Only this many of a channel's oldest deliveries are looked at, as it may hold millions.
DELIVERIES_SEEN_MAX: Final = 20_000


@final
class Holding:
    """One consumer; or all that a channel has of one queue by gets, or from cancelled consumers."""

    def __init__(self, channel: str, queue: Queue, tag: bytes | None, state: str) -> None:
        self.channel = channel
        self.queue = queue
        # None unless it is a consumer.
        self.tag = tag
        self.state = state
        self.ack_required = True
        # The limit that applies first. 0 is none.
        self.prefetch = 0
        self.unacked = 0
        # It settles in transactions, and one is open.
        self.has_uncommitted = False
        # How long ago its oldest delivery was sent. -1 if it has none, or none was seen.
        self.oldest_ms = -1
