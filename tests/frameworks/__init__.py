"""Real frameworks and a client in another language, doing real work."""
