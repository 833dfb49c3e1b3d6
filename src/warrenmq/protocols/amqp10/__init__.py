"""AMQP 1.0, as RabbitMQ 4 has it. It shares its port with AMQP 0-9-1."""
