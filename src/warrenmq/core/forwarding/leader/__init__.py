"""A queue on the node that leads it."""
