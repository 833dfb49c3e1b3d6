"""Fault drills on real processes: `make chaos`, or `python -m tests.chaos --help`."""
