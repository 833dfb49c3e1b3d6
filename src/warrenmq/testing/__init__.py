"""Real nodes as child processes, for tests."""
