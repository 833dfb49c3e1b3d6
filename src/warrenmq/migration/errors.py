"""The errors of a migration, besides those of its AMQP client."""

from warrenmq.client.errors import ClientError, RefusedError


class MigrationError(ClientError):
    """The run cannot go on."""


class ApiNotFoundError(RefusedError):
    """A management API has no such route, or no such object."""


class ApiUnavailableError(MigrationError):
    """A management API cannot answer now. What it was asked may still have happened."""
