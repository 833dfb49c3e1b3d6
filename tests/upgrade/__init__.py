"""Upgrades from the last release, with real nodes of both."""
