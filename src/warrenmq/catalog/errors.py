"""Refusals that `warrenctl` has exit codes of their own for."""

from warrenmq.errors import NotFoundError


class NoSuchVhostError(NotFoundError):
    pass


class NoSuchUserError(NotFoundError):
    pass


class NoSuchQueueError(NotFoundError):
    pass
