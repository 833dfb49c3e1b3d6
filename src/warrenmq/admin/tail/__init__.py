"""Tailing: what passes through a queue or an exchange, on every node, for a while."""
