"""STOMP's frames, destinations and headers. Nothing here knows of a connection's state."""
