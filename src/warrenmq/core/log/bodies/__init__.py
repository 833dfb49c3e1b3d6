"""Large bodies, which a node holds and stores once for all its queues."""
