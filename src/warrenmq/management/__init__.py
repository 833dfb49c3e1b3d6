"""The HTTP front ends: the management API, the web UI and Prometheus metrics."""
