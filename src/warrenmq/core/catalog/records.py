"""The records that make up the catalog.

They are stored and sent as MessagePack maps, so a new field needs a default and none is renamed.
`arguments` is always the content of an AMQP field table, kept raw so that its types survive.
"""

from typing import Any

from msgspec import Struct, field

from warrenmq.core.catalog.kinds import (
    CLASSIC,
    DELAY,
    EXCLUSIVE,
    HISTORY,
    QUORUM,
    STREAM,
    QueueKind,
)


class _Record(Struct, frozen=True, tag=True, omit_defaults=True, gc=False):
    pass


class EtcdMember(Struct, frozen=True, gc=False):
    """One member of the cluster's etcd. It joins, votes and leaves, in that order only."""

    node: str
    node_id: str
    # Random. It names the etcd member and its folder.
    name: str
    etcd_id: int
    url: str
    leaving: bool = False


class Cluster(_Record, frozen=True, tag="Cluster"):
    """The one record about the cluster as a whole."""

    id: str
    name: str
    # The nodes of which a majority must be up for a change to commit.
    voters: tuple[str, ...] = ()
    # Empty for as long as the one voter's SQLite commits the changes.
    etcd_members: tuple[EtcdMember, ...] = field(default=(), name="seats")


class FeatureLevel(_Record, frozen=True, tag="FeatureLevel"):
    """The cluster's level, once it has risen. Release 0.1.0 cannot read this record."""

    level: int


class Member(_Record, frozen=True, tag="Member"):
    name: str
    node_id: str
    host: str
    port: int
    disc: bool
    # Whether the etcd program is installed there, without which it cannot be one of several voters.
    has_etcd: bool = False
    # Set while it hands its vote on, before it leaves or becomes a RAM node.
    retiring: bool = False
    # The boot in which it last opened for clients.
    boot: int = 0
    # Under maintenance: it leads only the queues that no other node can.
    drained: bool = False
    # Of the installed program. Not kept at level 1, where an older node would drop it.
    etcd_version: tuple[int, int] | None = None
    # The last boot of the node that had this name before, and lost its data. From level 2 on.
    lost_boot: int = 0
    # Its `node_tags.zone`. From level 2 on.
    zone: str = ""
    # On a machine's first core: how many cores the machine is to have. From level 2 on.
    cores: int = 1


class Vhost(_Record, frozen=True, tag="Vhost"):
    name: str
    description: str = ""
    tags: tuple[str, ...] = ()
    default_queue_type: str = ""
    max_connections: int | None = None
    max_queues: int | None = None
    # From deletion. Never set at level 1, where an older node would drop it.
    protected: bool = False
    # Whether the firehose is on. From level 2 on.
    tracing: bool = False


class User(_Record, frozen=True, tag="User"):
    name: str
    password_hash: str
    hashing_algorithm: str = "rabbit_password_hashing_sha256"
    tags: tuple[str, ...] = ()
    max_connections: int | None = None
    max_channels: int | None = None


class Logouts(_Record, frozen=True, tag="Logouts"):
    """A user's web UI sessions that were ended early. Release 0.1.0 cannot read this record."""

    user: str
    # Their ids, in rising order.
    sessions: tuple[int, ...]
    # Every session up to this id is ended too.
    through: int = 0


class Permission(_Record, frozen=True, tag="Permission"):
    vhost: str
    user: str
    configure: str
    write: str
    read: str
    # Those of its patterns that have PCRE's meaning where Python's is another. From level 2 on.
    as_pcre: tuple[str, ...] = ()

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.configure, self.write, self.read


class TopicPermission(_Record, frozen=True, tag="TopicPermission"):
    vhost: str
    user: str
    exchange: str
    write: str
    read: str
    as_pcre: tuple[str, ...] = ()

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.write, self.read


class Policy(_Record, frozen=True, tag="Policy"):
    vhost: str
    name: str
    pattern: str
    definition: dict[str, Any]
    apply_to: str = "all"
    priority: int = 0
    operator: bool = False
    as_pcre: tuple[str, ...] = ()

    @property
    def patterns(self) -> tuple[str, ...]:
        return (self.pattern,)


class GlobalParameter(_Record, frozen=True, tag="GlobalParameter"):
    """A value that operators keep with the cluster. The broker does not act on it."""

    name: str
    json: bytes


class Parameter(_Record, frozen=True, tag="Parameter"):
    """The definition of a shovel, or of a part of federation. From level 2 on."""

    vhost: str
    component: str
    name: str
    json: bytes
    # Who set it, and so whose rights its local URIs have. Empty for the operator, who has all.
    user: str = ""


class BridgePlacement(_Record, frozen=True, tag="BridgePlacement"):
    """The node that runs a shovel or a federation link. From level 2 on."""

    kind: str
    vhost: str
    name: str
    node: str


class ShovelProgress(_Record, frozen=True, tag="ShovelProgress"):
    """How far a shovel has come, for whichever node runs it next. From level 2 on."""

    vhost: str
    name: str
    # The attempt that writes it, and its node until that attempt has written its last.
    turn: int = 0
    node: str = ""
    # Messages to move before it deletes itself, and a digest of the definition that says so.
    left: int | None = None
    version: str = ""
    # In a stream: where to carry on, or else when the shovel first started.
    offset: int | None = None
    since_ms: int = 0
    # Which stream that is: a digest of its names, where it is, and its id if it is in this cluster.
    source: str = ""
    hosts: tuple[str, ...] = ()
    stream_id: int = 0


class Exchange(_Record, frozen=True, tag="Exchange"):
    vhost: str
    name: str
    kind: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: bytes = b""
    # The id of the hidden queue in which it keeps messages, if it is of a type that does.
    queue_id: int = field(default=0, name="delay_id")


class Owner(Struct, frozen=True, gc=False):
    """The connection that an exclusive queue belongs to."""

    node: str
    boot: int
    connection: int


class Queue(_Record, frozen=True, tag="Queue"):
    vhost: str
    name: str
    # Random, below 2**62, and new for each declaration: late clean-up never hits a successor.
    id: int
    durable: bool = False
    auto_delete: bool = False
    owner: Owner | None = None
    quorum: bool = False
    arguments: bytes = b""
    # 0 for an ordinary queue. Partitions have consecutive ids, from the queue's own on.
    partitions: int = 0
    # These three are never stored: see `catalog.parts`.
    partition: int = 0
    delays: bool = False
    keeps_history: bool = False
    # See `catalog.changed_arguments`. From level 2 on.
    changed_arguments: bytes = b""
    former_arguments: bytes = b""
    # From level 2 on.
    stream: bool = False

    @property
    def kind(self) -> QueueKind:
        """Go by this, and not by the flags in which it is kept."""
        if self.delays:
            return DELAY
        if self.keeps_history:
            return HISTORY
        if self.quorum:
            return QUORUM
        if self.stream:
            return STREAM
        return CLASSIC if self.owner is None else EXCLUSIVE


class Binding(_Record, frozen=True, tag="Binding"):
    vhost: str
    source: str
    destination: str
    to_queue: bool
    routing_key: bytes
    arguments: bytes = b""


class Placement(_Record, frozen=True, tag="Placement"):
    """Where a queue lives. Every change compares and raises `version`."""

    queue_id: int
    version: int
    # Raised for each new leader, and when a leader restarts.
    epoch: int
    leader: str
    # The leader and the mirrors that hold all it has committed, each with the boot in which it
    # was last whole. A member whose boot has changed since has lost its transient messages.
    in_sync: dict[str, int]
    # Every node besides the leader that should hold a copy, in sync or not.
    mirrors: tuple[str, ...] = ()
    # A node that is being given a copy, in order to lead once it is in sync.
    moving_to: str = ""
    # The machines that an operator has chosen, in place of automatic placing. From level 2 on.
    members: tuple[str, ...] = ()


class Deletion(_Record, frozen=True, tag="Deletion"):
    """Says that something is deleted, while what depended on it is removed in steps.

    Release 0.1.0 cannot read this record.
    """

    # "vhost", which has no `name`; "exchange"; "queue"; or "node", which has no `vhost`.
    kind: str
    vhost: str
    name: str


Record = (
    Cluster
    | FeatureLevel
    | Member
    | Vhost
    | User
    | Logouts
    | Permission
    | TopicPermission
    | Policy
    | GlobalParameter
    | Parameter
    | BridgePlacement
    | ShovelProgress
    | Exchange
    | Queue
    | Binding
    | Placement
    | Deletion
)
