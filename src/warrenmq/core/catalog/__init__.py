"""The cluster's metadata, and the rules for changing it."""

# Interpreted: the package is mostly msgspec's structs, and off a message's path.
