"""A STOMP connection: its login, its heartbeats and its end."""
