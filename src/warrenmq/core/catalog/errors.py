"""The catalog's errors: those with their own exit codes or statuses, and those to retry."""

from warrenmq.core.errors import NotFoundError, PreconditionFailedError, UnavailableError


class NoSuchVhostError(NotFoundError):
    kind = "NoSuchVhostError"


class NoSuchUserError(NotFoundError):
    kind = "NoSuchUserError"


class NoSuchQueueError(NotFoundError):
    kind = "NoSuchQueueError"


class ConflictError(PreconditionFailedError):
    """The condition of a change does not hold, so nothing was changed."""

    kind = "ConflictError"


class UnfinishedError(UnavailableError):
    """The command keeps what it has done so far, and must be run again in the next transaction."""

    kind = "UnfinishedError"


class PostponedError(UnavailableError):
    """The transaction was full, so the command was not run."""

    kind = "PostponedError"
