"""The AMQP 0-9-1 client: a connection without I/O, and a blocking and an asyncio driver for it."""
