"""Conformance of the protocols beyond AMQP 0-9-1, with RabbitMQ 4 as the reference."""
