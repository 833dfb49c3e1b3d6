"""Where a node stands, and what it remembers of its cluster while it has no catalog."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.catalog.records import Cluster, EtcdMember, Member
from warrenmq.server.data_folder import DataFolder
from warrenmq.server.links.credentials import Credentials
from warrenmq.server.links.server import LinkServer
from warrenmq.server.stores.errors import StoreFileError

ROSTER_FORMAT: Final = 1

# The calls that membership answers on the cluster port.
JOIN_VERB: Final = "membership.join"
ROSTER_VERB: Final = "membership.roster"


@dataclass(frozen=True)
class LocalMembership:
    name: str
    node_id: str
    host: str
    port: int
    # The address that the cluster port listens on, and so etcd's peer port too.
    interface: str
    data: DataFolder
    credentials: Credentials
    links: LinkServer
    # Whether the operator decides when the feature level rises.
    holds_level: bool
    election_timeout_ms: int

    @property
    def folder(self) -> Path:
        """Holds the roster, the catalog and etcd's data, and nothing else."""
        return self.data.catalog

    @property
    def catalog_path(self) -> Path:
        return self.folder / "catalog.sqlite"

    @property
    def roster_path(self) -> Path:
        return self.folder / "roster.json"


class JoinRequest(Struct, frozen=True):
    """The fields of a request to join, besides those of a `Member`, which 0.1.0 reads."""

    level: int = LEVEL_0_1


class Roster(Struct, frozen=True):
    """The membership as of a catalog version. RAM nodes keep it too, to find the others by."""

    format: int
    version: int
    cluster: Cluster
    members: tuple[Member, ...]
    level: int = LEVEL_0_1

    def member_at(self, site: LocalMembership) -> Member | None:
        return next((member for member in self.members if member.node_id == site.node_id), None)

    def seat_at(self, site: LocalMembership) -> EtcdMember | None:
        return next((seat for seat in self.cluster.seats if seat.node_id == site.node_id), None)

    def others(self, site: LocalMembership) -> list[Member]:
        return [member for member in self.members if member.node_id != site.node_id]


def roster_of(version: int, cluster: Cluster, members: list[Member], level: int) -> Roster:
    # Leaving the boots out spares every node a write whenever one restarts.
    listed = sorted((replace(member, boot=0) for member in members), key=lambda member: member.name)
    return Roster(ROSTER_FORMAT, version, cluster, tuple(listed), level)


def read_roster(site: LocalMembership) -> Roster:
    try:
        roster = json.decode(site.roster_path.read_bytes(), type=Roster)
    except (OSError, DecodeError) as error:
        raise StoreFileError(f"cannot read {site.roster_path}: {error}") from None
    if roster.format > ROSTER_FORMAT:
        raise StoreFileError(f"{site.roster_path} was written by a newer version of WarrenMQ")
    return roster


def write_roster(site: LocalMembership, roster: Roster) -> None:
    draft = site.roster_path.with_suffix(".new")
    try:
        with draft.open("wb") as file:
            file.write(json.format(json.encode(roster)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(site.roster_path)
        sync_folder(site.folder)
    except OSError as error:
        raise StoreFileError(f"cannot write {site.roster_path}: {error.strerror}") from None


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
