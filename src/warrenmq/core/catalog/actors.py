"""Who asked for a change, as the audit log and the event exchange name them."""

from typing import Final, NamedTuple


class Actor(NamedTuple):
    """A user, the way in that they took, and their address."""

    user: str
    # "amqp", "http", "warrenctl", "configuration", "bridge" or "broker".
    via: str = "broker"
    host: str = ""
    # The name of an AMQP connection.
    connection: str = ""


# Both names are RabbitMQ's.
INTERNAL: Final = Actor("rmq-internal")
CTL_USER: Final = "rmq-cli"
