"""The target's side of `warrenmq migrate`."""
