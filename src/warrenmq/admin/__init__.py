"""Each operator action and listing, written once."""
