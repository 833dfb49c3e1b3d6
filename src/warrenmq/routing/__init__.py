"""Exchange matching."""
