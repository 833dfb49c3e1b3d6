"""Refusals that only an operator's action can meet."""

from warrenmq.core.errors import UnavailableError


class BrokerStateError(UnavailableError):
    """The action needs the broker running and it is stopped, or the other way round."""

    kind = "BrokerStateError"
