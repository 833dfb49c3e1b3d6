"""`warrenmq migrate`."""
