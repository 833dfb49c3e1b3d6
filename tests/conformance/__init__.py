"""What an AMQP client may expect of RabbitMQ 3.13, and so of WarrenMQ."""
