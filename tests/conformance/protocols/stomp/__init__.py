"""STOMP, as its clients see it on WarrenMQ and on RabbitMQ."""
