"""`warrenctl`, with one module for each group of verbs."""
