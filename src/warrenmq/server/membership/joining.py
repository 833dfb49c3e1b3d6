"""Founding a cluster, joining one and `force_boot`. All run while the broker is stopped."""

import asyncio
import logging
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from msgspec import msgpack, to_builtins
from msgspec.structs import asdict, replace

from warrenmq.core.catalog.levels import LEVEL_0_1, TOP_LEVEL
from warrenmq.core.catalog.machines import is_first_core, machine_of, machines_among
from warrenmq.core.catalog.records import Cluster, FeatureLevel, Member, Placement, Record
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import OutcomeUnknownError, PreconditionFailedError, UnavailableError
from warrenmq.core.members.applier import CatalogApplier
from warrenmq.core.members.placing import past_unseen_epochs
from warrenmq.core.members.store import GENERATION_SHIFT, CatalogSnapshot
from warrenmq.server.disk.durable import sync_path
from warrenmq.server.links.calls import address_of, call
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.links.errors import WrongCookieError
from warrenmq.server.links.names import Address
from warrenmq.server.links.registry import registered
from warrenmq.server.membership.etcd_member import erase_etcd_folders
from warrenmq.server.membership.local import (
    JOIN_VERB,
    NODE_ID_VERB,
    JoinRequest,
    LocalMembership,
    MemberList,
    member_list_of,
    read_member_list,
    write_member_list,
)
from warrenmq.server.stores.errors import StoreFileError
from warrenmq.server.stores.etcd.program import EtcdProgram
from warrenmq.server.stores.sqlite import read_history, write_snapshot

# Longer than the changes that a join makes can take to time out.
JOIN_TIMEOUT_S: Final = 15.0
JOIN_RETRY_S: Final = 0.05
CALL_BACK_TIMEOUT_S: Final = 3.0
# A join that may have taken effect is asked for again this long, which is safe and settles it.
JOIN_DOUBT_S: Final = 30.0

log = logging.getLogger(__name__)


def has_cluster(local: LocalMembership) -> bool:
    return local.member_list_path.exists()


def is_removed_core(local: LocalMembership) -> bool:
    """Whether this core has left a cluster that its machine is still in."""
    if not has_cluster(local):
        return False
    names = [member.name for member in read_member_list(local).members]
    return local.name not in names and machine_of(local.name) in names


def has_other_members(local: LocalMembership) -> bool:
    return has_cluster(local) and bool(read_member_list(local).elsewhere(local))


def found(local: LocalMembership, records: Iterable[Record]) -> None:
    """Make this node the one disc node of a new cluster that holds `records`."""
    cluster = Cluster(secrets.token_hex(16), local.name, voters=(local.name,))
    member = Member(local.name, local.node_id, local.host, local.port, disc=True, zone=local.zone)
    _clear(local)
    local.data.raise_format(TOP_LEVEL)
    first = [cluster, FeatureLevel(TOP_LEVEL), member, *records]
    write_snapshot(local.catalog_path, CatalogSnapshot(1, first, []))
    write_member_list(local, member_list_of(1, cluster, [member], TOP_LEVEL))


async def join(local: LocalMembership, seed: Address, disc: bool, patience_s: float = 0) -> None:
    """Join the cluster that `seed` is in, waiting up to `patience_s` for it to be ready."""
    if seed.node == local.name:
        raise PreconditionFailedError(
            f"{local.name} cannot join itself, or another node of the same name"
        )
    if has_cluster(local):
        others = sorted(machines_among(m.name for m in read_member_list(local).elsewhere(local)))
        if seed.node in others:
            return
        _require_empty(local, others)
    etcd = await EtcdProgram().version() if is_first_core(local.name) else None
    member = Member(
        local.name,
        local.node_id,
        local.host,
        local.port,
        disc,
        etcd is not None,
        etcd_version=etcd,
        zone=local.zone,
        cores=local.cores,
    )

    async def send_node_id(_: bytes) -> bytes:
        return local.node_id.encode()

    local.links.register(NODE_ID_VERB, send_node_id)
    try:
        member_list = await _request_join(local, seed, member, patience_s)
    finally:
        local.links.unregister(NODE_ID_VERB)
    _clear(local)
    # The cluster's level may be lower than the one at which this node ran by itself.
    local.data.erase_messages()
    write_member_list(local, member_list)
    log.info("joined the cluster of %s as a %s node", seed.node or seed, "disc" if disc else "RAM")


async def require_at_own_address(credentials: LinkCredentials, joiner: Member) -> None:
    """Or a namesake on another machine would take a member's place as soon as that restarts."""
    address = address_of(joiner)
    with suppress(UnavailableError):
        answer = await call(credentials, address, NODE_ID_VERB, b"", CALL_BACK_TIMEOUT_S)
        if answer == joiner.node_id.encode():
            return
    raise UnavailableError(
        f"the cluster already has a node named {joiner.name}, and the one that asks for its place "
        f"is not what answers at {address}"
    )


def force_boot(local: LocalMembership) -> None:
    """Make this node the only voter, with its own copy of the catalog as a new generation."""
    if not has_cluster(local):
        return
    member_list, catalog = read_member_list(local), _stored_catalog(local)
    member = member_list.member_of(local)
    if member is None or not member.disc or catalog.cluster is None:
        raise PreconditionFailedError(
            f"{local.name} keeps no copy of the catalog: use force_boot on a disc node"
        )
    # Should two nodes be forced, their generations differ, and one wins when they meet.
    generation = (member_list.version >> GENERATION_SHIFT) + 1 + member_list.members.index(member)
    version = generation << GENERATION_SHIFT
    cluster = replace(member_list.cluster, voters=(local.name,), etcd_members=())
    rest: list[Record] = [
        past_unseen_epochs(record) if isinstance(record, Placement) else record
        for record in catalog.records()
        if not isinstance(record, Cluster | Member | FeatureLevel)
    ]
    # The copy is written a moment later than these two, and may have missed a rise.
    level = max(catalog.level, member_list.level, local.data.format)
    if level > LEVEL_0_1:
        local.data.raise_format(level)
        rest.append(FeatureLevel(level))
    write_snapshot(
        local.catalog_path, CatalogSnapshot(version, [cluster, *member_list.members, *rest], [])
    )
    write_member_list(local, member_list_of(version, cluster, list(member_list.members), level))
    erase_etcd_folders(local)


async def _request_join(
    local: LocalMembership, seed: Address, member: Member, patience_s: float
) -> MemberList:
    loop = asyncio.get_running_loop()
    deadline, reported = loop.time() + patience_s, ""
    payload = msgpack.encode(to_builtins(member) | asdict(JoinRequest(TOP_LEVEL)))
    in_doubt = False
    while True:
        try:
            reply = await call(local.credentials, seed, JOIN_VERB, payload, JOIN_TIMEOUT_S)
            return msgpack.decode(reply, type=MemberList)
        except UnavailableError as error:
            if isinstance(error, OutcomeUnknownError) and not in_doubt:
                in_doubt, deadline = True, max(deadline, loop.time() + JOIN_DOUBT_S)
            if in_doubt and loop.time() >= deadline:
                raise OutcomeUnknownError(
                    f"the cluster may already count {local.name} as a member: join again, "
                    f"or use forget_cluster_node there ({error})"
                ) from None
            if isinstance(error, WrongCookieError) or loop.time() >= deadline:
                raise
            if str(error) != reported:
                reported = str(error)
                log.info("waiting to join: %s", reported)
        await asyncio.sleep(JOIN_RETRY_S)
        # A seed on this machine may have noted its port only now.
        seed = (seed.node and registered(seed.node)) or seed


def _require_empty(local: LocalMembership, others: list[str]) -> None:
    if others:
        raise PreconditionFailedError(
            f"{local.name} is already in a cluster with {', '.join(others)}: reset it first"
        )
    catalog = _stored_catalog(local)
    contents = {
        "queues": any(queue.durable and not queue.owner for queue in catalog.queues.values()),
        "exchanges": any(
            exchange.durable and exchange.name and not exchange.name.startswith("amq.")
            for exchange in catalog.exchanges.values()
        ),
        "policies": bool(catalog.policies),
        "vhosts": len(catalog.vhosts) > 1,
        "users": len(catalog.users) > 1,
    }
    if held := [kind for kind, present in contents.items() if present]:
        raise PreconditionFailedError(
            f"only an empty node may join a cluster, and {local.name} has {', '.join(held)} "
            "of its own: reset it first"
        )


def _stored_catalog(local: LocalMembership) -> Catalog:
    catalog = Catalog()
    if local.catalog_path.exists():
        CatalogApplier(catalog, lambda _: None).catch_up(read_history(local.catalog_path))
    return catalog


def _clear(local: LocalMembership) -> None:
    """The member list goes first and is written last, so a crash leaves a new node."""
    try:
        local.member_list_path.unlink(missing_ok=True)
        if local.folder.exists():
            shutil.rmtree(local.folder)
        local.data.erase_cores()
        local.folder.mkdir(mode=0o700, parents=True)
        sync_path(local.folder.parent)
    except OSError as error:
        raise StoreFileError(f"cannot prepare {local.folder}: {error.strerror}") from None
