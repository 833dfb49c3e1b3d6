"""TLS links between nodes."""
