"""Direct reply-to."""
