"""The last hour of the cluster: the figures of its main charts, and its events."""
