"""A stream as a client's node sees it, and as its leader serves it."""
