"""What nodes say to each other about the stream protocol's clients."""

# Interpreted: msgspec's structs cannot be native classes.

from msgspec import Struct, msgpack

from warrenmq.protocols.stream.settings import AdvertisedAddress


class Advertisement(Struct, tag="Advertisement", array_like=True):
    """Sent on each new link. A node without the plugin sends none."""

    address: AdvertisedAddress | None
    tls_address: AdvertisedAddress | None
    # The other node may have sent its own before this one listened.
    wants_reply: bool


class RosterEntry(Struct, array_like=True):
    # Unique on its node.
    member: int
    group: str
    # Its stream's place in a super stream, or -1.
    partition: int
    # Its place in the order of arrival. 0 until a coordinator has given it one.
    rank: int
    # Whether it is active, or has yet to finish stepping down.
    holds: bool


class GroupRoster(Struct, tag="Roster", array_like=True):
    """All of one node's single active consumers of a stream, sent to that stream's leader."""

    stream_id: int
    epoch: int
    serial: int
    # The serial of the last orders of this epoch that it reflects.
    orders_seen: int
    entries: list[RosterEntry]


class GroupOrders(Struct, tag="Orders", array_like=True):
    """The leader's word to one node about its members."""

    stream_id: int
    epoch: int
    serial: int
    # The serial of the roster that it answers.
    roster_seen: int
    # By member, for those that have none yet. 0 refuses one.
    ranks: dict[int, int]
    active: list[int]
    # Set while the leader cannot tell whether a member that it no longer wants has begun.
    awaits_roster: bool = False


class RosterQuery(Struct, tag="RosterQuery", array_like=True):
    stream_id: int
    epoch: int


StreamPeerRecord = Advertisement | GroupRoster | GroupOrders | RosterQuery

decode_record = msgpack.Decoder(StreamPeerRecord).decode
