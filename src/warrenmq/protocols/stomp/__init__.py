"""STOMP 1.0 to 1.2, as RabbitMQ 4.2 speaks it."""
