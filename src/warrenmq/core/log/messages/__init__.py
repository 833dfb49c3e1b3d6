"""A queue's unsettled messages, in memory or in segments."""
