"""What a client does once it is in. Listings show that as one channel, as RabbitMQ's do."""
