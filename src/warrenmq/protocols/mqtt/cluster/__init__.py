"""What the nodes tell each other: who is connected, and who wants which topics."""
