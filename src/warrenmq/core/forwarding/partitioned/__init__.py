"""Partitioned queues: many leaders behind one queue interface."""
