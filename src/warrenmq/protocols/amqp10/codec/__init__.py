"""Frames, performatives, addresses and error conditions."""
