"""A connection's state machine, from the handshake to the close."""
