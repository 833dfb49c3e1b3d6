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
    Roster,
    read_roster,
    roster_of,
    write_roster,
)
from warrenmq.server.stores.errors import StoreFileError
from warrenmq.server.stores.sqlite import SqliteStore, erase


class LocalStores:
    """Loads the roster, and on a disc node the catalog. Raises `BrokerError` if it cannot."""

    def __init__(
        self,
        site: LocalMembership,
        catalog: Catalog,
        changes: ClusterChanges,
        on_roster: Callable[[], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._site = site
        self._catalog = catalog
        self._changes = changes
        self._on_roster = on_roster
        self._on_failure = on_failure
        self._open = False
        self._sqlite: SqliteStore | None = None
        self.roster = read_roster(site)
        self.seat = LocalEtcdMember(site, changes.ledger, lambda: self.roster)
        member = self.roster.member_at(site)
        if member is not None and member.name != site.name:
            raise PreconditionFailedError(
                f"the data folder {site.folder.parent} belongs to {member.name}, not {site.name}"
            )
        if self._is_disc():
            self._load_copy()
        else:
            erase(site.catalog_path)
        catalog.watch(self._on_changes)

    def open(self) -> None:
        self._open = True
        self._read_roster_from_catalog()
        self._choose_store()

    async def follow_roster(self) -> None:
        """The part of following that has to wait. For one task at a time."""
        await self.seat.follow_roster()
        self._choose_store()

    def adopt(self, roster: Roster) -> None:
        known = self.roster
        if roster.version <= known.version:
            return
        self.roster = roster
        if replace(known, version=roster.version) == roster:
            return
        try:
            # Before anything is done about it: a seat that is taken must be taken again at restart.
            write_roster(self._site, roster)
            self._keep_copy_if_disc()
        except StoreFileError as error:
            self._open = False
            self._on_failure(str(error))
        self._choose_store()
        self._on_roster()

    async def close(self) -> None:
        self._open = False
        self._choose_store()
        self._changes.ledger.copy = None
        sqlite, self._sqlite = self._sqlite, None
        await self.seat.stop()
        if sqlite is not None:
            await sqlite.close()
        if not self._is_disc():
            erase(self._site.catalog_path)

    def _is_disc(self) -> bool:
        member = self.roster.member_at(self._site)
        return member is not None and member.disc

    def _open_sqlite(self) -> SqliteStore:
        return SqliteStore(self._site.catalog_path, self._changes.ledger.snapshot, self._on_failure)

    def _load_copy(self) -> None:
        self._sqlite = self._open_sqlite()
        self._changes.ledger.catch_up(self._sqlite.load())
        self._changes.ledger.copy = self._sqlite
        if self._catalog.cluster is None and self._commits_in_sqlite(self.roster.cluster):
            raise StoreFileError(
                f"the catalog {self._site.catalog_path} is missing: restore it, "
                "or use force_boot on another disc node"
            )

    def _keep_copy_if_disc(self) -> None:
        ledger = self._changes.ledger
        if not self._is_disc():
            ledger.copy = None
        elif ledger.copy is None:
            ledger.copy = self._sqlite = self._sqlite or self._open_sqlite()
            self._sqlite.replace(ledger.snapshot())

    def _on_changes(self, changes: list[Change]) -> None:
        if self._open and any(
            isinstance(new or old, Cluster | Member | FeatureLevel) for old, new in changes
        ):
            self._read_roster_from_catalog()
            self._choose_store()

    def _read_roster_from_catalog(self) -> None:
        catalog = self._catalog
        if catalog.cluster is not None:
            members = list(catalog.members.values())
            self.adopt(roster_of(catalog.version, catalog.cluster, members, catalog.level))

    def _choose_store(self) -> None:
        self._changes.use_store(self._store() if self._open and self._is_disc() else None)

    def _store(self) -> Store | None:
        if (seat := self.roster.seat_at(self._site)) is not None:
            return self.seat.store if seat.name == self.seat.name and not seat.leaving else None
        # The roster can be ahead of the catalog, and then the file lacks what a store must have.
        if self._commits_in_sqlite(self.roster.cluster) and self._commits_in_sqlite(
            self._catalog.cluster
        ):
            return self._sqlite
        return None

    def _commits_in_sqlite(self, cluster: Cluster | None) -> bool:
        return cluster is not None and not cluster.seats and cluster.voters == (self._site.name,)
