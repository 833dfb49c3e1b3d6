"""One running node: configuration, listeners, start and stop."""
