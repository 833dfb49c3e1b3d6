"""What outlives a node: retained messages, delayed wills, and the state of QoS 2."""

# Interpreted: each of these waits for a disk.
