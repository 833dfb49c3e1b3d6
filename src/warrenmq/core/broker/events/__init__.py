"""What a node reports of its users' doings: the audit log and the event exchange."""

# Interpreted: the package is off a message's path.
