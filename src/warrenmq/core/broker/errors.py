"""Refusals that end a client's connection, whatever its protocol."""

# Interpreted: interpreted code raises these, and may derive from them.

from warrenmq.core.errors import BrokerError


class LoginRefusedError(BrokerError):
    """The credentials do not admit anyone."""


class NotAllowedError(BrokerError):
    """A limit is reached, or the vhost is closed to the user."""


class ConnectionForcedError(BrokerError):
    """An operator, the node's shutdown or the expiry of its login ended the connection."""


class ResourceError(BrokerError):
    """The client kept memory that others were waiting for."""
