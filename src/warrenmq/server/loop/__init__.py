"""The event loop: its clock, its lag, garbage collection and unexpected exceptions."""
