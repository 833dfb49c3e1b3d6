"""The stream protocol."""
