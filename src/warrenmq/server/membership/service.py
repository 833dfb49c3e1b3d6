"""The membership service: catches up with the cluster, admits and forgets nodes, and leaves."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

from msgspec import DecodeError, msgpack

from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.machines import cores_among, is_first_core, machine_of
from warrenmq.core.catalog.records import Cluster, Member
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.errors import (
    BrokerError,
    NotFoundError,
    PreconditionFailedError,
    UnavailableError,
)
from warrenmq.core.members.changes import ClusterChanges
from warrenmq.core.members.commands import (
    AddMember,
    Barrier,
    NoteEtcd,
    RemoveCore,
    RemoveMember,
    ReplaceMember,
    Retire,
    SetCores,
    SetNodeType,
    SetZone,
)
from warrenmq.core.members.endings import ABANDON_AFTER_MS
from warrenmq.core.members.losses import QueueLoss, loss_text, losses_among, refuse_losses
from warrenmq.core.members.peers import Reachability
from warrenmq.core.members.voters import IsUp, choose_voters
from warrenmq.core.runtime import Runtime
from warrenmq.server.errors import NodeError
from warrenmq.server.links.calls import address_of, call
from warrenmq.server.links.mesh import Mesh
from warrenmq.server.membership.arrival import arrive_command
from warrenmq.server.membership.joining import require_at_own_address
from warrenmq.server.membership.level import LevelRaiser
from warrenmq.server.membership.local import (
    JOIN_VERB,
    MEMBER_LIST_VERB,
    JoinRequest,
    LocalMembership,
    MemberList,
)
from warrenmq.server.membership.reconciler import VoterReconciler, is_settled
from warrenmq.server.membership.status import ClusterStatus, status_of
from warrenmq.server.membership.stores import LocalStores

# How often a wait looks at its condition, and a change of voters tries its next step.
POLL_S: Final = 0.02
MAINTAIN_EVERY_S: Final = 1.0
# Longer than a node that has vanished without a word still counts as up.
_TWIN_S: Final = 4.0
# A wait or a failing step is routine for this long, and logged after that.
REPORT_AFTER_S: Final = 1.0
REPORT_EVERY_S: Final = 10.0
# How long an operator's command waits for a majority, and then for the voters to change.
PATIENCE_S: Final = 15.0
# A node that has been forgotten can only learn of it by asking those that it has no link to.
ASK_EVERY_S: Final = 2.0
ASK_TIMEOUT_S: Final = 1.0
# How many queues a scan looks at before it lets other work run.
QUEUES_PER_TURN: Final = 500

log = logging.getLogger(__name__)


class ForgottenError(PreconditionFailedError):
    """The cluster no longer counts this node as a member."""

    kind = "ForgottenError"


class Membership:
    """This node's membership of its cluster.

    It loads `catalog` from this node's copy, if there is one. Refusals are `BrokerError`s.
    """

    def __init__(
        self,
        local: LocalMembership,
        runtime: Runtime,
        mesh: Mesh,
        catalog: Catalog,
        on_failure: Callable[[str], None],
    ) -> None:
        self._local = local
        self._mesh = mesh
        self._peers = mesh.peers
        self._catalog = catalog
        self._on_failure = on_failure
        # The first watcher, so that no other can write at a level that the folder does not show.
        catalog.watch(self._raise_format)
        self.changes = ClusterChanges(runtime, self._peers, catalog)
        self._stores = LocalStores(local, catalog, self.changes, self._on_member_list, on_failure)
        self._reconciler = VoterReconciler(catalog, self._peers, self._stores.etcd, self._commit)
        self.levels = LevelRaiser(catalog, mesh, self._commit)
        self._changed = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._serving = False
        self._peers.watch(lambda _: self._changed.set())

    async def start(self) -> None:
        """Returns once the catalog is current, however long that takes."""
        was_voter = self._local.name in self._member_list.cluster.voters
        await self._open(patience_s=None)
        if was_voter:
            # Once this node is open, another may stop. An etcd that loses its leader while it
            # starts serves nothing for over five seconds.
            await self._stores.etcd.await_start()
        while True:
            with suppress(UnavailableError):
                await self._note_zone()
                await self._note_cores()
                program = self._stores.etcd.program
                await self._commit(
                    await arrive_command(self._local, self._peers, self._catalog, program)
                )
                break
            await self._become_current(patience_s=None)
        self._serving = True
        self._changed.set()
        if not was_voter and self._is_wanted_as_voter():
            # So that a cluster whose nodes are all open can already lose one.
            await self._await_voters(self._may_be_up)

    async def stop(self) -> None:
        self._serving = False
        tasks, self._tasks = self._tasks, []
        if tasks:
            self._local.links.unregister(JOIN_VERB)
            self._local.links.unregister(MEMBER_LIST_VERB)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._stores.close()

    def status(self) -> ClusterStatus:
        current = self.changes.is_current()
        return status_of(self._member_list, self._peers.is_up, current, self._local.zone)

    async def losses_without(self, name: str, is_up: IsUp | None = None) -> list[QueueLoss]:
        ids, losses = list(self._catalog.placements), []
        for start in range(0, len(ids), QUEUES_PER_TURN):
            losses += losses_among(self._catalog, name, ids[start : start + QUEUES_PER_TURN], is_up)
            await asyncio.sleep(0)
        return losses

    async def forget(self, name: str) -> list[QueueLoss]:
        member = self._catalog.members.get(name)
        if member is None:
            raise NotFoundError(f"{name} is not a member of the cluster")
        if any(map(self._peers.is_up, cores_among(self._catalog.members, name))):
            raise PreconditionFailedError(f"{name} is running: stop it before it is forgotten")
        if self._cluster.voters == (name,) and sum(m.disc for m in self._member_list.members) > 1:
            raise UnavailableError(
                f"{name} is the only voter, so nothing can change without it: run reset there, "
                "or if it is gone for good, run force_boot on a disc node first"
            )
        losses = await self.losses_without(name)
        await self._commit(RemoveMember(name, member.node_id))
        log.info("forgot node %s", name)
        for loss in losses:
            log.warning("with %s forgotten, %s", name, loss_text(loss))
            await asyncio.sleep(0)
        await self._await_voters(self._peers.is_up)
        return losses

    async def change_type(self, disc: bool) -> None:
        await self._open(PATIENCE_S)
        name, members = self._local.name, self._catalog.members
        if not disc and [v for v in self._cluster.voters if members[v].disc] == [name]:
            await self._retire()
        await self._commit_with_retry(SetNodeType(name, disc))
        await self._await_voters(self._peers.is_up)

    async def leave(self, lossless: bool = False) -> None:
        name = self._local.name
        with suppress(ForgottenError):
            await self._open(PATIENCE_S)
            if lossless:
                await self._refuse_losses()
            if self._member_list.elsewhere(self._local):
                await self._retire()
                await self._commit_with_retry(RemoveMember(name, self._local.node_id, lossless))

    async def remove_this_core(self) -> None:
        """Refused while a queue names it. Once it hears that it is out, the node stops."""
        await self._commit(RemoveCore(self._local.name, self._local.node_id))

    @property
    def _member_list(self) -> MemberList:
        return self._stores.member_list

    @property
    def _cluster(self) -> Cluster:
        """As the catalog has it, once there is one. The member list's may be newer."""
        assert self._catalog.cluster is not None
        return self._catalog.cluster

    async def _open(self, patience_s: float | None) -> None:
        if not self._tasks:
            if self._member_list.cluster.voters == (self._local.name,):
                # It needs nobody to be current, but the others may have gone on without it.
                await self._ask_absent_members()
            self._require_membership()
            self._stores.open()
            self._on_member_list()
            await self._stores.follow_member_list()
            self._local.links.register(JOIN_VERB, self._admit)
            self._local.links.register(MEMBER_LIST_VERB, self._send_member_list)
            self._tasks = [
                asyncio.create_task(self._maintain()),
                asyncio.create_task(self._poll_absent_members()),
            ]
        await self._become_current(patience_s)

    async def _become_current(self, patience_s: float | None) -> None:
        loop = asyncio.get_running_loop()
        started = loop.time()
        report_at = started + REPORT_AFTER_S
        while True:
            self._require_membership()
            if self.changes.is_current():
                with suppress(UnavailableError):
                    return await self._commit(Barrier())
            if patience_s is not None and loop.time() - started > patience_s:
                raise UnavailableError(f"{self._local.name} gave up waiting for {self._awaited()}")
            if loop.time() >= report_at:
                report_at = loop.time() + REPORT_EVERY_S
                log.warning("waiting for %s, to get a current catalog", self._awaited())
            await asyncio.sleep(POLL_S if self._member_list.others(self._local) else 0.001)

    def _awaited(self) -> str:
        return ", ".join(self.status().waiting_for) or "the voters' store to answer"

    async def _refuse_losses(self) -> None:
        """The command checks again, but cannot know which nodes are down."""
        name, peers = self._local.name, self._peers
        others = [member.name for member in self._member_list.elsewhere(self._local)]
        if losses := await self.losses_without(name, peers.is_up):
            # This node has only just begun to dial the others.
            await _until(lambda: Reachability.SUSPECT not in map(peers.reach, others))
            losses = await self.losses_without(name, peers.is_up)
        refuse_losses(self._catalog, name, losses)

    async def _retire(self) -> None:
        """Hand this node's vote on, if it has one."""
        await self._commit_with_retry(Retire(self._local.name))
        if not await _until(
            lambda: (
                self._local.name not in self._member_list.cluster.voters
                and self._member_list.etcd_member_of(self._local) is None
            )
        ):
            raise UnavailableError(
                f"{self._local.name} found no running disc node to take its vote"
            )

    async def _await_voters(self, is_up: IsUp) -> None:
        if not await _until(lambda: self._is_settled(is_up) and self.changes.is_current()):
            log.warning("the voters are still being changed: see cluster_status")

    def _is_settled(self, is_up: IsUp) -> bool:
        cluster = self._catalog.cluster
        return cluster is not None and is_settled(cluster, self._catalog.members, is_up)

    def _is_wanted_as_voter(self) -> bool:
        wanted = choose_voters(self._cluster, self._catalog.members, self._may_be_up)
        return self._local.name in wanted

    def _may_be_up(self, name: str) -> bool:
        return self._peers.reach(name) is not Reachability.DEAD

    async def _commit(self, command: Command) -> None:
        answer: asyncio.Future[BrokerError | None] = asyncio.get_running_loop().create_future()
        self.changes.submit(command, lambda e: None if answer.done() else answer.set_result(e))
        if (error := await answer) is not None:
            raise error

    async def _commit_with_retry(self, command: Command) -> None:
        """Commit a command that is safe to repeat, and whose own effect may cut off its answer."""
        try:
            await self._commit(command)
        except UnavailableError:
            await self._ask_absent_members()
            await self._become_current(PATIENCE_S)
            await self._commit(command)

    def _raise_format(self, _: list[Change]) -> None:
        try:
            self._local.data.raise_format(self._catalog.level)
        except NodeError as error:
            # The node is stopping. Until it has, it must write as it did before.
            self._catalog.level = self._local.data.format
            self._on_failure(str(error))

    def _on_member_list(self) -> None:
        self._changed.set()
        try:
            self._require_membership()
        except ForgottenError as error:
            if self._serving:
                self._serving = False
                self._on_failure(str(error))
        else:
            self._mesh.set_members(
                self._member_list.cluster.id, self._member_list.members, self._member_list.level
            )

    def _require_membership(self) -> None:
        if self._member_list.member_of(self._local) is None:
            raise ForgottenError(
                f"{self._local.name} has been removed from its cluster: before it starts again, "
                f"reset it or delete its data folder {self._local.folder.parent}"
            )

    async def _admit(self, payload: bytes) -> bytes:
        if not self._serving:
            raise UnavailableError(f"{self._local.name} is still starting")
        try:
            member = msgpack.decode(payload, type=Member)
            request = msgpack.decode(payload, type=JoinRequest)
        except DecodeError as error:
            raise PreconditionFailedError(f"invalid request to join: {error}") from None
        if is_first_core(member.name):
            if not is_first_core(self._local.name):
                raise PreconditionFailedError(
                    f"{self._local.name} is a core of {machine_of(self._local.name)}: join that"
                )
            await self._note_etcd()
        former = self._catalog.members.get(member.name)
        is_wiped = former and former.node_id != member.node_id and self._catalog.level >= LEVEL_0_2
        # One that keeps answering is not the joiner's former self, and `AddMember` refuses that.
        if former and is_wiped and await _until(partial(self._is_down, member.name), _TWIN_S):
            self._require_gone(former.name)
            # A further core asks its own machine, and an older release is refused anyway.
            if is_first_core(member.name) and request.level >= LEVEL_0_2:
                await require_at_own_address(self._local.credentials, member)
            await self._commit(ReplaceMember(member, request.level, former.node_id, former.boot))
            log.warning("node %s is back without its data, so its copies are lost", member.name)
        else:
            await self._commit(AddMember(member, request.level))
            log.info("node %s joined the cluster", member.name)
        return msgpack.encode(self._member_list)

    def _is_down(self, name: str) -> bool:
        return not self._peers.is_up(name)

    def _require_gone(self, name: str) -> None:
        """A second node that was given the name by mistake must not push the first out."""
        if not self._peers.has_ended(name) and self._peers.unheard_for_ms(name) < ABANDON_AFTER_MS:
            raise UnavailableError(
                f"the cluster already has a node named {name}, which is not known to have stopped"
            )

    async def _send_member_list(self, _: bytes) -> bytes:
        return msgpack.encode(self._member_list)

    async def _note_etcd(self) -> None:
        member = self._member_list.member_of(self._local)
        version = await self._stores.etcd.program.version()
        if member is None or version is None:
            return
        is_kept = self._catalog.level >= LEVEL_0_2
        if not member.has_etcd or (is_kept and member.etcd_version != version):
            await self._commit(NoteEtcd(member.name, version))

    async def _note_zone(self) -> None:
        member = self._catalog.members.get(self._local.name)
        if member and member.zone != self._local.zone and self._catalog.level >= LEVEL_0_2:
            await self._commit(SetZone(member.name, self._local.zone))

    async def _note_cores(self) -> None:
        member = self._catalog.members.get(self._local.name)
        if member and member.cores != self._local.cores and self._catalog.level >= LEVEL_0_2:
            await self._commit(SetCores(member.name, self._local.cores))

    async def _maintain(self) -> None:
        loop = asyncio.get_running_loop()
        report_at = loop.time() + REPORT_EVERY_S
        while True:
            self._changed.clear()
            pause_s = MAINTAIN_EVERY_S
            try:
                await self._stores.follow_member_list()
                if self._serving and self.changes.is_current():
                    await self._follow_upgrades()
                if self._stores.etcd.is_lost(self._member_list):
                    await self._reconciler.give_up_vote()
                elif not self._is_settled(self._peers.is_up):
                    pause_s = POLL_S
                    if self.changes.coordinator() == self._local.name:
                        await self._reconciler.step()
                report_at = loop.time() + REPORT_EVERY_S
            except (BrokerError, OSError) as error:
                if loop.time() >= report_at:
                    report_at = loop.time() + REPORT_EVERY_S
                    log.warning("cannot change the voters yet: %s", error)
            except Exception:
                log.exception("changing the voters failed unexpectedly")
                pause_s = MAINTAIN_EVERY_S
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    await self._changed.wait()

    async def _follow_upgrades(self) -> None:
        """Note upgrades of etcd here, and of WarrenMQ anywhere. A failure is retried next round."""
        with suppress(BrokerError):
            if is_first_core(self._local.name) and self._member_list.elsewhere(self._local):
                await self._note_etcd()
            await self.levels.raise_if_due()
            await self._note_zone()
            await self._note_cores()

    async def _poll_absent_members(self) -> None:
        # Most links come up in a moment, and then there is nobody to ask.
        await asyncio.sleep(10 * POLL_S)
        while True:
            await self._ask_absent_members()
            await asyncio.sleep(ASK_EVERY_S)

    async def _ask_absent_members(self) -> None:
        """Ask the members that have no link to this node whether the membership has moved on."""
        absent = [m for m in self._member_list.others(self._local) if not self._peers.is_up(m.name)]
        await asyncio.gather(*map(self._ask_for_member_list, absent))

    async def _ask_for_member_list(self, member: Member) -> None:
        address = address_of(member)
        with suppress(BrokerError, DecodeError):
            reply = await call(
                self._local.credentials, address, MEMBER_LIST_VERB, b"", ASK_TIMEOUT_S
            )
            member_list = msgpack.decode(reply, type=MemberList)
            if member_list.cluster.id == self._member_list.cluster.id:
                self._stores.adopt(member_list)


async def _until(condition: Callable[[], bool], patience_s: float = PATIENCE_S) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(patience_s):
            while not condition():
                await asyncio.sleep(POLL_S)
    return condition()
