"""A machine that runs a node on each of several cores. A node with one core loads none of this."""
