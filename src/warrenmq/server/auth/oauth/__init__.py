"""The OAuth 2 backend: a password is a signed token, whose scopes are its rights."""
