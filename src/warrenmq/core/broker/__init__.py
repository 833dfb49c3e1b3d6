"""What a logged-in user can do in a vhost, for every protocol and for the HTTP API."""
