"""The two ends of a bridge: a vhost of this cluster, or another broker."""
