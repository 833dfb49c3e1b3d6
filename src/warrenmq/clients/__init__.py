"""Connection and channel state."""
