"""The log of a stream: its chunks on disk, and finding and reading them."""
