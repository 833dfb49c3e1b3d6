"""Bridges between brokers: the engine that moves messages, and the shovels that are built on it."""
