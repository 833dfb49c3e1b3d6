"""A queue as seen from a client's node."""
