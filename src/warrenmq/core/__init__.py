"""The broker without I/O: no socket, file, clock, thread or source of chance of its own."""
