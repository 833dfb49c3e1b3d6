"""Login backends: who a client is, and what it may do, as `auth_backends` says."""
