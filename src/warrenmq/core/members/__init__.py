"""Cluster membership: reachability, voters, queue placement and catalog replication."""

# Interpreted: the package is mostly msgspec's structs, and off a message's path.
