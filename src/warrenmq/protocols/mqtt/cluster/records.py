"""What one node's MQTT says to another's. From level 2."""

# Interpreted: msgspec's structs cannot be native classes.

from msgspec import Struct, msgpack

# Address, properties, body, origin and time to live.
ForwardedMessage = tuple[bytes, bytes, bytes, bytes, int]


class ClientClaim(Struct, array_like=True, frozen=True, gc=False):
    """A client has connected to the sender."""

    vhost: str
    client_id: str
    stamp: int
    # Whether it goes on with the session that it had.
    resumes: bool


class MqttNews(Struct, omit_defaults=True):
    """All that a turn has for one node."""

    # To be acknowledged, unless it is 0.
    number: int = 0
    acknowledged: list[int] = []
    # The first on each link. A node without the plugin never answers it.
    hello: bool = False
    claims: list[ClientClaim] = []
    # Vhost, filter, and whether the sender has subscribers for it from now on.
    filters: list[tuple[str, bytes, bool]] = []
    # By vhost.
    messages: dict[str, list[ForwardedMessage]] = {}


decode_news = msgpack.Decoder(MqttNews).decode
