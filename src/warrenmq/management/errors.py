"""HTTP errors, and the table from the broker's errors to HTTP statuses."""

from typing import Final

from warrenmq.core import errors
from warrenmq.core.catalog.errors import ConflictError


class HttpError(Exception):
    def __init__(self, status: int, error: str, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.status = status
        self.error = error
        self.reason = reason
        # For the log only, as it may tell which users exist.
        self.detail = detail


# The first that fits counts, and whatever is not listed is a bad request.
_STATUSES: Final = (
    (errors.NotFoundError, 404, "not_found"),
    (ConflictError, 412, "precondition_failed"),
    # RabbitMQ has 401 where one would expect 403, and tools rely on it.
    (errors.AccessRefusedError, 401, "not_authorised"),
    (errors.OutcomeUnknownError, 503, "outcome_unknown"),
    (errors.UnavailableError, 503, "unavailable"),
)


def http_error_for(error: errors.BrokerError) -> HttpError:
    for kind, status, name in _STATUSES:
        if isinstance(error, kind):
            return HttpError(status, name, str(error))
    return bad_request(str(error))


def bad_request(reason: str) -> HttpError:
    return HttpError(400, "bad_request", reason)


def not_found(reason: str = "Not Found") -> HttpError:
    return HttpError(404, "Object Not Found", reason)


def not_logged_in(reason: str = "Not_Authorized", detail: str = "") -> HttpError:
    # The spelling is all that sets this apart from the refusal of a known user, as in RabbitMQ.
    return HttpError(401, "not_authorized", reason, detail)


def not_permitted(reason: str) -> HttpError:
    return HttpError(401, "not_authorised", reason)
