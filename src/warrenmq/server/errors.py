"""The error that keeps a node from starting, or from going on."""

from warrenmq.core.errors import BrokerError


class NodeError(BrokerError):
    """Something that the operator has to put right, said in one line."""

    kind = "NodeError"
