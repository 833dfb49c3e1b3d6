"""Each node's live numbers, and the cluster's totals and rates."""
