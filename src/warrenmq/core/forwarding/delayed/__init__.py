"""The messages that wait in an `x-delayed-message` exchange."""
