"""Backups on a queue's leader: copying its messages as of one moment, and loading them."""
