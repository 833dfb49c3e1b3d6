"""What nodes say to each other about direct replies."""

# Interpreted: msgspec's structs cannot be native classes.

from msgspec import Struct, msgpack


class DirectReply(Struct, tag="Reply", array_like=True):
    vhost: str
    name: bytes
    address: bytes
    properties: bytes
    body: bytes
    origin: bytes = b""


class ReplyQueueQuery(Struct, tag="Question", array_like=True):
    """Is anyone waiting for replies under this name?"""

    number: int
    vhost: str
    name: bytes


class ReplyQueueAnswer(Struct, tag="Answer", array_like=True):
    number: int
    exists: bool


Record = DirectReply | ReplyQueueQuery | ReplyQueueAnswer

decode_record = msgpack.Decoder(Record).decode
