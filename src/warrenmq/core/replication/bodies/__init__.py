"""Sending a large body to another node once, however many queues hold it."""
