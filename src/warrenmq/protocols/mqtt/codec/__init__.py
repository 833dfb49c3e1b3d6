"""Packets, their properties and reason codes."""
