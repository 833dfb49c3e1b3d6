"""The types of AMQP 1.0, and its messages to and from the broker's own. Streams store these too."""
