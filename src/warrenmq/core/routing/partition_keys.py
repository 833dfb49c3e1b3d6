"""The `x-partition-key` header. Stored messages depend on this mapping, so it never changes."""

from typing import Final
from zlib import crc32

from mypy_extensions import i64

from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import find_field
from warrenmq.core.routing.consistent_hash import hashed_bytes, scramble

NO_KEY: Final = -1


def partition_for(properties: bytes, partitions: i64) -> i64:
    """The number of the partition that the message's key belongs to, or NO_KEY."""
    key = find_field(headers_of(properties), b"x-partition-key")
    if key is None or key.tag == "V":
        return NO_KEY
    return scramble(crc32(hashed_bytes(key))) % partitions
