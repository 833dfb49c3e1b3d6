"""Routing: the exchange types, dead letters, delays and partition keys."""
