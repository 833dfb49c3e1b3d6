"""What one client, topology or backlog can cost all the others."""
