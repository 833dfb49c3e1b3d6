"""The cluster's metadata, and the rules for changing it."""
