"""Looking through a queue without changing it, and moving, copying or deleting what is found."""
