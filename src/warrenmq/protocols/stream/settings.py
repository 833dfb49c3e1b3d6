"""What an operator may set about the stream protocol."""

# Interpreted: the configuration is read before the compiled code is needed.

from typing import NamedTuple

# A host and a port.
AdvertisedAddress = tuple[str, int]


class StreamProtocolSettings(NamedTuple):
    # Both as proposed to clients: bytes, and seconds. For either, 0 is none.
    frame_max: int = 1024 * 1024
    heartbeat: int = 60
    # Where clients are told to find this node. None if it has no such listener.
    address: AdvertisedAddress | None = None
    tls_address: AdvertisedAddress | None = None
