"""What WarrenMQ says where a tool asks for RabbitMQ's version."""

from typing import Final

# Tools choose their parsers by it, so it is the version that we are compatible with.
RABBITMQ_VERSION: Final = "3.13.7"
