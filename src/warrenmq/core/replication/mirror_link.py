"""The limits that all of a node's mirror senders to one other node share."""

from typing import Final, final

from warrenmq.core.replication.pacing import Allowance
from warrenmq.core.runtime import Runtime

# Refills share the link and the mirror's fsyncs with new batches, which wait behind this much.
REFILL_BYTES_MAX: Final = 2 * 1024 * 1024
# The mirrors on one node that nothing waits for may together fall this far behind. Then they are
# dismissed, to catch up from the log instead of from the link's buffer.
LAG_BYTES_MAX: Final = 32 * 1024 * 1024


@final
class MirrorLink:
    """The refill and lag budgets of one link. They end with it, as do its senders."""

    def __init__(self, runtime: Runtime, node: str, boot: int) -> None:
        self.node = node
        self.boot = boot
        self.is_open = True
        self.refills = Allowance(runtime, REFILL_BYTES_MAX)
        # A sender that nothing waits for is dismissed once this has changed. They all go together,
        # as the link's buffer still holds what was sent to those that have gone.
        self.overruns = 0
        self.lag_bytes = 0

    def add_lag(self, size: int) -> None:
        # Checked first, so that one very large message is not an overrun by itself.
        if self.lag_bytes > LAG_BYTES_MAX:
            self.overruns += 1
            self.lag_bytes = 0
        else:
            self.lag_bytes += size
