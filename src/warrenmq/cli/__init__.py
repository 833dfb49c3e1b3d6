"""The warrenmq and warrenctl commands."""
