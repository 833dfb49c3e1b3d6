"""The real core on a simulated clock, network, disk and store."""
