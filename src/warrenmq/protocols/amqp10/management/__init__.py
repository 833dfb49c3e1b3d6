"""The management node: queues, exchanges, bindings and tokens, as HTTP over AMQP."""

# Interpreted: no message comes this way.
