"""Keeps a node's files and its etcd member in step with its part in the cluster."""

from collections.abc import Callable

from msgspec.structs import replace

from warrenmq.core.catalog.records import Cluster, FeatureLevel, Member
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.members.changes import ClusterChanges
from warrenmq.core.members.store import Store
from warrenmq.server.membership.etcd_member import LocalEtcdMember
from warrenmq.server.membership.local import (
    LocalMembership,
    MemberList,
    member_list_of,
    read_member_list,
    write_member_list,
)
from warrenmq.server.stores.errors import StoreFileError
from warrenmq.server.stores.sqlite import SqliteStore, erase


class LocalStores:
    """This node's member list, catalog file and etcd. Raises `BrokerError` if they do not load."""

    def __init__(
        self,
        local: LocalMembership,
        catalog: Catalog,
        changes: ClusterChanges,
        on_member_list: Callable[[], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._local = local
        self._catalog = catalog
        self._changes = changes
        self._on_member_list = on_member_list
        self._on_failure = on_failure
        self._open = False
        self._sqlite: SqliteStore | None = None
        self.member_list = read_member_list(local)
        self.etcd = LocalEtcdMember(local, changes.applier, lambda: self.member_list)
        member = self.member_list.member_of(local)
        if member is not None and member.name != local.name:
            raise PreconditionFailedError(
                f"the data folder {local.folder.parent} belongs to {member.name}, not {local.name}"
            )
        if self._is_disc():
            self._load_copy()
        else:
            erase(local.catalog_path)
        catalog.watch(self._on_changes)

    def open(self) -> None:
        self._open = True
        self._read_member_list_from_catalog()
        self._choose_store()

    async def follow_member_list(self) -> None:
        """Start or stop etcd as the member list says. For one task at a time."""
        await self.etcd.follow_member_list()
        self._choose_store()

    def adopt(self, member_list: MemberList) -> None:
        known = self.member_list
        if member_list.version <= known.version:
            return
        self.member_list = member_list
        if replace(known, version=member_list.version) == member_list:
            return
        try:
            # Before anything is done about it: an etcd that has started must start after a restart.
            write_member_list(self._local, member_list)
            self._keep_copy_if_disc()
        except StoreFileError as error:
            self._open = False
            self._on_failure(str(error))
        self._choose_store()
        self._on_member_list()

    async def close(self) -> None:
        self._open = False
        self._choose_store()
        self._changes.applier.copy = None
        sqlite, self._sqlite = self._sqlite, None
        await self.etcd.stop()
        if sqlite is not None:
            await sqlite.close()
        if not self._is_disc():
            erase(self._local.catalog_path)

    def _is_disc(self) -> bool:
        member = self.member_list.member_of(self._local)
        return member is not None and member.disc

    def _open_sqlite(self) -> SqliteStore:
        return SqliteStore(
            self._local.catalog_path, self._changes.applier.snapshot, self._on_failure
        )

    def _load_copy(self) -> None:
        self._sqlite = self._open_sqlite()
        self._changes.applier.catch_up(self._sqlite.load())
        self._changes.applier.copy = self._sqlite
        if self._catalog.cluster is None and self._commits_in_sqlite(self.member_list.cluster):
            raise StoreFileError(
                f"the catalog {self._local.catalog_path} is missing: restore it, "
                "or use force_boot on another disc node"
            )

    def _keep_copy_if_disc(self) -> None:
        applier = self._changes.applier
        if not self._is_disc():
            applier.copy = None
        elif applier.copy is None:
            applier.copy = self._sqlite = self._sqlite or self._open_sqlite()
            self._sqlite.replace(applier.snapshot())

    def _on_changes(self, changes: list[Change]) -> None:
        if self._open and any(
            isinstance(new or old, Cluster | Member | FeatureLevel) for old, new in changes
        ):
            self._read_member_list_from_catalog()
            self._choose_store()

    def _read_member_list_from_catalog(self) -> None:
        catalog = self._catalog
        if catalog.cluster is not None:
            members = list(catalog.members.values())
            self.adopt(member_list_of(catalog.version, catalog.cluster, members, catalog.level))

    def _choose_store(self) -> None:
        self._changes.use_store(self._store() if self._open and self._is_disc() else None)

    def _store(self) -> Store | None:
        if (own := self.member_list.etcd_member_of(self._local)) is not None:
            return self.etcd.store if own.name == self.etcd.name and not own.leaving else None
        # The member list can be ahead of the catalog, and then the file is too old to commit to.
        if self._commits_in_sqlite(self.member_list.cluster) and self._commits_in_sqlite(
            self._catalog.cluster
        ):
            return self._sqlite
        return None

    def _commits_in_sqlite(self, cluster: Cluster | None) -> bool:
        return (
            cluster is not None
            and not cluster.etcd_members
            and cluster.voters == (self._local.name,)
        )
