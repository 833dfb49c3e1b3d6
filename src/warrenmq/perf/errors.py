"""The error of a run of `warrenmq perf`."""

# Interpreted: it derives from an interpreted class.

from warrenmq.client.errors import ClientError


class PerfError(ClientError):
    """The options contradict each other, or the broker did not deliver what was sent."""
