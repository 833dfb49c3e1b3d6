"""The I/O around the core: one running node, its ports, files and links."""
