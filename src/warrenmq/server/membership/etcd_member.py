"""This node's seat in etcd: its etcd member runs for exactly as long as the roster lists one."""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Final

from warrenmq.core.catalog.records import EtcdMember, Member
from warrenmq.core.members.applier import CatalogApplier
from warrenmq.core.members.store import GENERATION_SHIFT
from warrenmq.server.links.names import endpoint_text
from warrenmq.server.membership.local import LocalMembership, Roster
from warrenmq.server.stores.errors import EtcdError
from warrenmq.server.stores.etcd.process import EtcdProcess, EtcdSettings, has_data
from warrenmq.server.stores.etcd.program import EtcdProgram

if TYPE_CHECKING:
    from warrenmq.server.stores.etcd.client import EtcdClient
    from warrenmq.server.stores.etcd.store import EtcdStore

PEER_PORT_OFFSET: Final = 100
FOUNDING_TIMEOUT_S: Final = 10.0
FOUNDING_POLL_S: Final = 0.02


def peer_url(member: Member) -> str:
    return f"https://{endpoint_text(member.host, member.port + PEER_PORT_OFFSET)}"


def erase_seats(site: LocalMembership, keep: Path | None = None) -> None:
    for folder in site.folder.glob("etcd-*"):
        if folder != keep:
            shutil.rmtree(folder, ignore_errors=True)


class LocalEtcdMember:
    """Its coroutines are for one task at a time."""

    def __init__(
        self, site: LocalMembership, ledger: CatalogApplier, roster: Callable[[], Roster]
    ) -> None:
        self._site = site
        self._ledger = ledger
        self._roster = roster
        self.program = EtcdProgram()
        # Of the seat that is running.
        self.name: str | None = None
        self.client: EtcdClient | None = None
        self.store: EtcdStore | None = None
        self._process: EtcdProcess | None = None

    async def follow_roster(self) -> None:
        roster = self._roster()
        seat = roster.seat_at(self._site)
        if self.name is not None and (seat is None or seat.name != self.name):
            await self.stop()
            # A founding whose record is still on its way to the catalog will need its folder.
            if roster.cluster.seats:
                erase_seats(self._site)
        if seat is None:
            return
        # A voter that came back without its data could vote twice, or for a stale leader.
        is_joining = not seat.leaving and seat.node not in roster.cluster.voters
        if self.name is None and (is_joining or has_data(self._folder_of(seat.name))):
            await self._start(seat.name, seat.url, founding=False)
        await self._step_back_if_leaving(roster, seat)

    def is_lost(self, roster: Roster) -> bool:
        """Whether the roster counts on a vote that this node can no longer cast."""
        seat = roster.seat_at(self._site)
        if seat is None or seat.node not in roster.cluster.voters:
            return False
        return self.name is None and not has_data(self._folder_of(seat.name))

    async def found(self, member: Member) -> EtcdMember:
        """Start a new etcd cluster of this node alone."""
        roster, url = self._roster(), peer_url(member)
        name = f"{roster.cluster.id[:12]}{roster.version >> GENERATION_SHIFT:04x}"
        await self._start(name, url, founding=True)
        assert self.client is not None
        deadline = asyncio.get_running_loop().time() + FOUNDING_TIMEOUT_S
        while True:
            try:
                (founder,) = await self.client.members()
                return EtcdMember(member.name, member.node_id, name, founder.id, founder.url)
            except EtcdError:
                if asyncio.get_running_loop().time() > deadline:
                    raise
            await asyncio.sleep(FOUNDING_POLL_S)

    async def stop(self) -> None:
        self.name = None
        if self.store is not None:
            await self.store.close()
        if self.client is not None:
            await self.client.close()
        if self._process is not None:
            await self._process.stop()
        self.store = self.client = self._process = None

    async def _start(self, name: str, url: str, founding: bool) -> None:
        site = self._site
        await self.program.require()
        folder = self._folder_of(name)
        erase_seats(site, keep=folder)
        pem = site.credentials.write_pem(folder, [site.host])
        listen_url = f"https://{endpoint_text(site.interface, site.port + PEER_PORT_OFFSET)}"

        def settings() -> EtcdSettings:
            members = {seat.name: seat.url for seat in self._roster().cluster.seats} | {name: url}
            ca, certificate, key = (path.absolute() for path in (pem.ca, pem.certificate, pem.key))
            token, timeout_ms = name if founding else None, site.election_timeout_ms
            return EtcdSettings(
                name, url, listen_url, members, token, ca, certificate, key, timeout_ms
            )

        self.name = name
        self._process = EtcdProcess(self.program, folder, settings)
        # aiohttp is slow to import: a node without etcd never does, and this one not on its loop.
        await asyncio.to_thread(import_module, "warrenmq.server.stores.etcd.store")
        from warrenmq.server.stores.etcd.client import EtcdClient
        from warrenmq.server.stores.etcd.store import EtcdStore

        self.client = EtcdClient(self._process.socket)
        self.store = EtcdStore(self.client, self._ledger.snapshot, self._is_founder)

    def _folder_of(self, name: str) -> Path:
        return self._site.folder / f"etcd-{name}"

    def _is_founder(self) -> bool:
        """No second seat is added until the catalog is in etcd."""
        cluster = self._ledger.catalog.cluster
        return cluster is not None and [seat.name for seat in cluster.seats] == [self.name]

    async def _step_back_if_leaving(self, roster: Roster, seat: EtcdMember) -> None:
        """etcd commits nothing for over a second after its own leader is removed."""
        member = roster.member_at(self._site)
        cluster = roster.cluster
        heirs = [other for other in cluster.seats if other != seat and other.node in cluster.voters]
        if self.client is not None and heirs and (seat.leaving or (member and member.retiring)):
            with suppress(EtcdError):
                await self.client.hand_lead_to(heirs[0].etcd_id)
