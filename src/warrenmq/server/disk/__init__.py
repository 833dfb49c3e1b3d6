"""Disk I/O: the message folder, its background threads, and durable writes."""
