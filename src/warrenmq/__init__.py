"""WarrenMQ: a clustered message broker that RabbitMQ's clients and tools use unchanged."""

__version__ = "0.2.0"
# Clients enable features by it and tools choose their parsers, so it is the one that we match.
RABBITMQ_VERSION = "3.13.7"
# The same for the protocols beyond AMQP 0-9-1.
RABBITMQ_4_VERSION = "4.2.5"
