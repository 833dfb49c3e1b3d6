"""Measurements on real processes. docs/internals/benchmarks.md describes them."""
