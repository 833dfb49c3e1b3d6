"""WarrenMQ: a clustered message broker that RabbitMQ's clients and tools use unchanged."""

__version__ = "0.2.0"
