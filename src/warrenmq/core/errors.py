"""The errors that refuse a request. Each front end maps them to its own codes, in one table."""

# Interpreted: interpreted code derives errors from these.

from typing import ClassVar


class BrokerError(Exception):
    """A request that was refused. The text is for the user, worded as RabbitMQ words it."""

    # What stands for the class on links and in the catalog, so it never changes.
    kind: ClassVar[str] = "BrokerError"


class NotFoundError(BrokerError):
    """The named thing does not exist, or lives on a node that is down."""

    kind = "NotFoundError"


class AccessRefusedError(BrokerError):
    """The user may not do this, or the name is reserved."""

    kind = "AccessRefusedError"


class ResourceLockedError(BrokerError):
    """The queue is exclusive to another connection."""

    kind = "ResourceLockedError"


class PreconditionFailedError(BrokerError):
    """The request is invalid, or contradicts what exists."""

    kind = "PreconditionFailedError"


class AlreadyExistsError(BrokerError):
    """Something that must be new exists."""

    kind = "AlreadyExistsError"


class UnsupportedError(BrokerError):
    """A feature that WarrenMQ does not have."""

    kind = "UnsupportedError"


class UnavailableError(BrokerError):
    """The cluster cannot do this now, and nothing was changed."""

    kind = "UnavailableError"


class OutcomeUnknownError(UnavailableError):
    """A change was not answered in time. It may still take effect."""

    kind = "OutcomeUnknownError"


def error_named(kind: str, text: str) -> BrokerError:
    """Rebuild an error that crossed a link as its kind and text."""
    candidates = [BrokerError]
    for candidate in candidates:
        if candidate.kind == kind:
            return candidate(text)
        candidates.extend(candidate.__subclasses__())
    return BrokerError(text)
