"""What every protocol's consumers need: prefetch, byte windows and unacknowledged deliveries."""
