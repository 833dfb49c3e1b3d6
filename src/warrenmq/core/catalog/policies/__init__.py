"""What a policy may hold, and which policies apply to what."""
