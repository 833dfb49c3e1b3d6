"""Founding, joining and leaving a cluster, and keeping its voters right."""
