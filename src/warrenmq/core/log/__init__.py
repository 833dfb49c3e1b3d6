"""Message storage: each queue's log, the write-ahead log, segments, checkpoints and recovery."""
