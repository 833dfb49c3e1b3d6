"""The delivery state that a queue's log replicates."""
