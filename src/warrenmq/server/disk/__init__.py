"""Files and fsync."""
