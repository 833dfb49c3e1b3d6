"""One client's connection, and its session."""
