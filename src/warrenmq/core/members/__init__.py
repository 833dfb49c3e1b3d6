"""Who is in the cluster, who is reachable, who votes, and where queues are placed."""

# Interpreted: the package is mostly msgspec's structs, and off a message's path.
