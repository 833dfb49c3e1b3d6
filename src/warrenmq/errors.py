"""What can go wrong with a request. Each front end maps these to its own codes, in one table."""


class BrokerError(Exception):
    """A request that was refused. The text is for the user, worded as RabbitMQ words it."""


class NotFoundError(BrokerError):
    """The named thing does not exist, or lives on a node that is down."""


class AccessRefusedError(BrokerError):
    """The user may not do this, or the name is reserved."""


class ResourceLockedError(BrokerError):
    """The queue is exclusive to another connection."""


class PreconditionFailedError(BrokerError):
    """The request is invalid, or contradicts what exists."""


class AlreadyExistsError(BrokerError):
    """Something that must be new exists."""


class UnsupportedError(BrokerError):
    """A feature that WarrenMQ does not have."""


class UnavailableError(BrokerError):
    """The cluster cannot do this now, and nothing was changed."""


class OutcomeUnknownError(UnavailableError):
    """A change was not answered in time. It may still take effect."""


def error_named(kind: str, text: str) -> BrokerError:
    """Rebuild an error that crossed a link as its class name and text."""
    candidates = [BrokerError]
    for candidate in candidates:
        if candidate.__name__ == kind:
            return candidate(text)
        candidates.extend(candidate.__subclasses__())
    return BrokerError(text)
