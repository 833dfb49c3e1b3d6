"""A node's counts of the messages that died in the queues that it has led."""

from typing import Final, final

from warrenmq.core.catalog.queue_settings import QueueSettings

# The reasons for a death, and last the at-least-once dead letters that their targets confirmed.
_COUNTERS: Final = ("expired", "maxlen", "rejected", "delivery_limit", "confirmed")
_SERIES: Final = (
    ("classic", "disabled"),
    ("classic", "at_most_once"),
    ("quorum", "disabled"),
    ("quorum", "at_most_once"),
    ("quorum", "at_least_once"),
)


@final
class DeathCounts:
    """Counters by queue type and dead-letter strategy. With "disabled", the message is dropped."""

    def __init__(self) -> None:
        # Each exists from the start, so that a monitor sees its first death as a rise.
        self.by_series = {series: dict.fromkeys(_COUNTERS, 0) for series in _SERIES}

    def counters_for(self, queue_type: str, settings: QueueSettings) -> dict[str, int]:
        strategy = "at_least_once" if settings.dead_letter_at_least_once else "at_most_once"
        if settings.dead_letter_exchange is None:
            strategy = "disabled"
        return self.by_series[queue_type, strategy]
