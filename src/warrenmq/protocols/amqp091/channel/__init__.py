"""A channel's state: publishes, confirms, consumers and transactions."""
