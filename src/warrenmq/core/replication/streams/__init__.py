"""Replication of a stream's log, under the same placements and epochs as a queue's."""
