"""Bridges between a WarrenMQ cluster and real RabbitMQ, while either and the network fail."""
