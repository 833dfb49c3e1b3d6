"""The errors of a migration, besides those of its AMQP client."""

from warrenmq.client.errors import ClientError


class MigrationError(ClientError):
    """The run cannot go on."""


class ApiUnavailableError(MigrationError):
    """A management API cannot answer now. What it was asked may still have happened."""
