"""This node's etcd member, which runs for exactly as long as the member list has one for it."""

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
from warrenmq.server.membership.local import LocalMembership, MemberList
from warrenmq.server.stores.errors import EtcdError
from warrenmq.server.stores.etcd.process import EtcdProcess, EtcdSettings, has_data
from warrenmq.server.stores.etcd.program import EtcdProgram

if TYPE_CHECKING:
    from warrenmq.server.stores.etcd.client import EtcdClient
    from warrenmq.server.stores.etcd.store import EtcdStore

PEER_PORT_OFFSET: Final = 100
FOUNDING_TIMEOUT_S: Final = 10.0
POLL_S: Final = 0.02
# A voter whose etcd takes longer opens for clients without it, as the others can commit.
START_PATIENCE_S: Final = 5.0


def peer_url(member: Member) -> str:
    return f"https://{endpoint_text(member.host, member.port + PEER_PORT_OFFSET)}"


def erase_etcd_folders(local: LocalMembership, keep: Path | None = None) -> None:
    for folder in local.folder.glob("etcd-*"):
        if folder != keep:
            shutil.rmtree(folder, ignore_errors=True)


class LocalEtcdMember:
    """Starts and stops this node's etcd. Its coroutines are for one task at a time."""

    def __init__(
        self, local: LocalMembership, applier: CatalogApplier, member_list: Callable[[], MemberList]
    ) -> None:
        self._local = local
        self._applier = applier
        self._member_list = member_list
        self.program = EtcdProgram()
        # The name of the etcd member that is running.
        self.name: str | None = None
        self.client: EtcdClient | None = None
        self.store: EtcdStore | None = None
        self._process: EtcdProcess | None = None

    async def follow_member_list(self) -> None:
        member_list = self._member_list()
        own = member_list.etcd_member_of(self._local)
        if self.name is not None and (own is None or own.name != self.name):
            await self.stop()
            # A founding whose record is still on its way to the catalog will need its folder.
            if member_list.cluster.etcd_members:
                erase_etcd_folders(self._local)
        if own is None:
            return
        # A voter that came back without its data could vote twice, or for a stale leader.
        is_joining = not own.leaving and own.node not in member_list.cluster.voters
        if self.name is None and (is_joining or has_data(self._folder_of(own.name))):
            await self._start(own.name, own.url, founding=False)
        await self._hand_lead_over_if_leaving(member_list, own)

    def is_lost(self, member_list: MemberList) -> bool:
        """Whether the member list counts on a vote that this node can no longer cast."""
        own = member_list.etcd_member_of(self._local)
        if own is None or own.node not in member_list.cluster.voters:
            return False
        return self.name is None and not has_data(self._folder_of(own.name))

    async def found(self, member: Member) -> EtcdMember:
        """Start a new etcd cluster of this node alone."""
        member_list, url = self._member_list(), peer_url(member)
        name = f"{member_list.cluster.id[:12]}{member_list.version >> GENERATION_SHIFT:04x}"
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
            await asyncio.sleep(POLL_S)

    async def await_start(self) -> None:
        """Wait a while for the member to serve, if there is one."""
        with suppress(TimeoutError):
            async with asyncio.timeout(START_PATIENCE_S):
                while self.client is not None:
                    with suppress(EtcdError):
                        await self.client.members()
                        return
                    await asyncio.sleep(POLL_S)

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
        local = self._local
        await self.program.require()
        folder = self._folder_of(name)
        erase_etcd_folders(local, keep=folder)
        pem = local.credentials.write_pem(folder, [local.host])
        listen_url = f"https://{endpoint_text(local.interface, local.port + PEER_PORT_OFFSET)}"

        def settings() -> EtcdSettings:
            members = {m.name: m.url for m in self._member_list().cluster.etcd_members} | {
                name: url
            }
            ca, certificate, key = (path.absolute() for path in (pem.ca, pem.certificate, pem.key))
            token, timeout_ms = name if founding else None, local.election_timeout_ms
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
        self.store = EtcdStore(self.client, self._applier.snapshot, self._is_founder)

    def _folder_of(self, name: str) -> Path:
        return self._local.folder / f"etcd-{name}"

    def _is_founder(self) -> bool:
        """No second member is added until the catalog is in etcd."""
        cluster = self._applier.catalog.cluster
        return cluster is not None and [m.name for m in cluster.etcd_members] == [self.name]

    async def _hand_lead_over_if_leaving(self, member_list: MemberList, own: EtcdMember) -> None:
        """etcd commits nothing for over a second after its own leader is removed."""
        member = member_list.member_of(self._local)
        cluster = member_list.cluster
        successors = [
            other for other in cluster.etcd_members if other != own and other.node in cluster.voters
        ]
        if self.client is not None and successors and (own.leaving or (member and member.retiring)):
            with suppress(EtcdError):
                await self.client.hand_lead_to(successors[0].etcd_id)
