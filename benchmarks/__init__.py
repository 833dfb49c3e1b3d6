"""Measurements on real processes. docs/using/performance.md describes them."""
