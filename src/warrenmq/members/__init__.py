"""Who is in the cluster, who is reachable, who votes, and where queues are placed."""
