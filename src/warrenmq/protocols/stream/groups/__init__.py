"""Single active consumers. The leader of a stream coordinates its groups, and stores nothing.

Each node sends that leader its whole roster whenever it changes, and again until it is answered.
A new leader asks every node first, so it keeps the active consumers and the order of the others.
"""

# Interpreted: it is on no message's path.
