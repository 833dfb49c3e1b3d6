"""Measurements on real processes. docs/performance.md describes them."""
