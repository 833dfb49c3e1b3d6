"""The leader's side of a queue: sessions, dispatch, dead letters, and deleting itself."""
