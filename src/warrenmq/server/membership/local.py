"""This node's identity and last known members, available before the catalog loads."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.catalog.machines import machine_of
from warrenmq.core.catalog.records import Cluster, EtcdMember, Member
from warrenmq.server.data_folder import DataFolder
from warrenmq.server.disk.durable import write_json
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.links.server import LinkServer
from warrenmq.server.stores.errors import StoreFileError

MEMBER_LIST_FORMAT: Final = 1

# The calls that membership answers on the cluster port.
JOIN_VERB: Final = "membership.join"
MEMBER_LIST_VERB: Final = "membership.roster"
# Only a node that is asking to join answers this.
NODE_ID_VERB: Final = "membership.node_id"


@dataclass(frozen=True)
class LocalMembership:
    """This node's identity, address, files and cluster port."""

    name: str
    node_id: str
    host: str
    port: int
    # The address that the cluster port listens on, and so etcd's peer port too.
    interface: str
    data: DataFolder
    credentials: LinkCredentials
    links: LinkServer
    # Whether the operator decides when the feature level rises.
    holds_level: bool
    election_timeout_ms: int
    zone: str = ""
    # How many its machine is to have, if this is the first core.
    cores: int = 1
    # Whether this core alone is starting, on a machine that has kept running.
    rejoins: bool = False
    # The Unix socket of a node, if that is another core of this machine.
    socket_of: Callable[[str], str | None] | None = None

    @property
    def folder(self) -> Path:
        """Holds the member list, the catalog and etcd's data, and nothing else."""
        return self.data.catalog

    @property
    def catalog_path(self) -> Path:
        return self.folder / "catalog.sqlite"

    @property
    def member_list_path(self) -> Path:
        return self.folder / "roster.json"


class JoinRequest(Struct, frozen=True):
    """The fields of a request to join, besides those of a `Member`, which 0.1.0 reads."""

    level: int = LEVEL_0_1


class MemberList(Struct, frozen=True):
    """The membership as of a catalog version. RAM nodes keep it too, to find the others by."""

    format: int
    version: int
    cluster: Cluster
    members: tuple[Member, ...]
    level: int = LEVEL_0_1

    def member_of(self, local: LocalMembership) -> Member | None:
        return next((member for member in self.members if member.node_id == local.node_id), None)

    def etcd_member_of(self, local: LocalMembership) -> EtcdMember | None:
        return next((m for m in self.cluster.etcd_members if m.node_id == local.node_id), None)

    def others(self, local: LocalMembership) -> list[Member]:
        return [member for member in self.members if member.node_id != local.node_id]

    def elsewhere(self, local: LocalMembership) -> list[Member]:
        """The members on other machines."""
        return [m for m in self.others(local) if machine_of(m.name) != machine_of(local.name)]


def member_list_of(version: int, cluster: Cluster, members: list[Member], level: int) -> MemberList:
    # Leaving the boots out spares every node a write whenever one restarts.
    listed = sorted((replace(member, boot=0) for member in members), key=lambda member: member.name)
    return MemberList(MEMBER_LIST_FORMAT, version, cluster, tuple(listed), level)


def read_member_list(local: LocalMembership) -> MemberList:
    try:
        member_list = json.decode(local.member_list_path.read_bytes(), type=MemberList)
    except (OSError, DecodeError) as error:
        raise StoreFileError(f"cannot read {local.member_list_path}: {error}") from None
    if member_list.format > MEMBER_LIST_FORMAT:
        raise StoreFileError(f"{local.member_list_path} was written by a newer version of WarrenMQ")
    return member_list


def write_member_list(local: LocalMembership, member_list: MemberList) -> None:
    try:
        write_json(local.member_list_path, member_list)
    except OSError as error:
        raise StoreFileError(f"cannot write {local.member_list_path}: {error.strerror}") from None
