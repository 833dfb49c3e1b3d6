"""Record formats, segments and recovery."""
