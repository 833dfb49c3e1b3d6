"""The filters of a link that reads a stream."""
