"""How a node that is not running comes to belong to a cluster: by founding, joining or force."""

import asyncio
import logging
import secrets
import shutil
from collections.abc import Iterable
from typing import Final

from msgspec import msgpack, to_builtins
from msgspec.structs import asdict, replace

from warrenmq.core.catalog.levels import LEVEL_0_1, TOP_LEVEL
from warrenmq.core.catalog.records import Cluster, FeatureLevel, Member, Placement, Record
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import OutcomeUnknownError, PreconditionFailedError, UnavailableError
from warrenmq.core.members.applier import CatalogApplier
from warrenmq.core.members.placing import past_unseen_epochs
from warrenmq.core.members.store import GENERATION_SHIFT, CatalogSnapshot
from warrenmq.server.links.calls import call
from warrenmq.server.links.errors import WrongCookieError
from warrenmq.server.links.names import Address
from warrenmq.server.links.registry import registered
from warrenmq.server.membership.etcd_member import erase_seats
from warrenmq.server.membership.local import (
    JOIN_VERB,
    JoinRequest,
    LocalMembership,
    Roster,
    read_roster,
    roster_of,
    sync_folder,
    write_roster,
)
from warrenmq.server.stores.errors import StoreFileError
from warrenmq.server.stores.etcd.program import EtcdProgram
from warrenmq.server.stores.sqlite import read_history, write_snapshot

# Longer than the changes that a join makes can take to time out.
JOIN_TIMEOUT_S: Final = 15.0
JOIN_RETRY_S: Final = 0.05
# A join that may have taken effect is asked for again this long, which is safe and settles it.
JOIN_DOUBT_S: Final = 30.0

log = logging.getLogger(__name__)


def is_enrolled(site: LocalMembership) -> bool:
    return site.roster_path.exists()


def has_company(site: LocalMembership) -> bool:
    return is_enrolled(site) and bool(read_roster(site).others(site))


def found(site: LocalMembership, records: Iterable[Record]) -> None:
    """Make this node the one disc node of a new cluster that holds `records`."""
    cluster = Cluster(secrets.token_hex(16), site.name, voters=(site.name,))
    member = Member(site.name, site.node_id, site.host, site.port, disc=True)
    _clear(site)
    site.data.raise_format(TOP_LEVEL)
    first = [cluster, FeatureLevel(TOP_LEVEL), member, *records]
    write_snapshot(site.catalog_path, CatalogSnapshot(1, first, []))
    write_roster(site, roster_of(1, cluster, [member], TOP_LEVEL))


async def join(site: LocalMembership, seed: Address, disc: bool, patience_s: float = 0) -> None:
    """Join the cluster that `seed` is in, waiting up to `patience_s` for it to be ready."""
    if seed.node == site.name:
        raise PreconditionFailedError(
            f"{site.name} cannot join itself, or another node of the same name"
        )
    if is_enrolled(site):
        others = [member.name for member in read_roster(site).others(site)]
        if seed.node in others:
            return
        _require_empty(site, others)
    etcd = await EtcdProgram().version()
    member = Member(
        site.name, site.node_id, site.host, site.port, disc, etcd is not None, etcd_version=etcd
    )
    roster = await _apply_to(site, seed, member, patience_s)
    _clear(site)
    # The cluster's level may be lower than the one at which this node ran by itself.
    site.data.erase_messages()
    write_roster(site, roster)
    log.info("joined the cluster of %s as a %s node", seed.node or seed, "disc" if disc else "RAM")


def force_boot(site: LocalMembership) -> None:
    """Make this node the only voter, with its own copy of the catalog as a new generation."""
    if not is_enrolled(site):
        return
    roster, catalog = read_roster(site), _stored_catalog(site)
    member = roster.member_at(site)
    if member is None or not member.disc or catalog.cluster is None:
        raise PreconditionFailedError(
            f"{site.name} keeps no copy of the catalog: use force_boot on a disc node"
        )
    # Should two nodes be forced, their generations differ, and one wins when they meet.
    generation = (roster.version >> GENERATION_SHIFT) + 1 + roster.members.index(member)
    version = generation << GENERATION_SHIFT
    cluster = replace(roster.cluster, voters=(site.name,), seats=())
    rest: list[Record] = [
        past_unseen_epochs(record) if isinstance(record, Placement) else record
        for record in catalog.records()
        if not isinstance(record, Cluster | Member | FeatureLevel)
    ]
    # The copy is written a moment later than these two, and may have missed a rise.
    level = max(catalog.level, roster.level, site.data.format)
    if level > LEVEL_0_1:
        site.data.raise_format(level)
        rest.append(FeatureLevel(level))
    write_snapshot(
        site.catalog_path, CatalogSnapshot(version, [cluster, *roster.members, *rest], [])
    )
    write_roster(site, roster_of(version, cluster, list(roster.members), level))
    erase_seats(site)


async def _apply_to(
    site: LocalMembership, seed: Address, member: Member, patience_s: float
) -> Roster:
    loop = asyncio.get_running_loop()
    deadline, reported = loop.time() + patience_s, ""
    payload = msgpack.encode(to_builtins(member) | asdict(JoinRequest(TOP_LEVEL)))
    in_doubt = False
    while True:
        try:
            reply = await call(site.credentials, seed, JOIN_VERB, payload, JOIN_TIMEOUT_S)
            return msgpack.decode(reply, type=Roster)
        except UnavailableError as error:
            if isinstance(error, OutcomeUnknownError) and not in_doubt:
                in_doubt, deadline = True, max(deadline, loop.time() + JOIN_DOUBT_S)
            if in_doubt and loop.time() >= deadline:
                raise OutcomeUnknownError(
                    f"the cluster may already count {site.name} as a member: join again, "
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


def _require_empty(site: LocalMembership, others: list[str]) -> None:
    if others:
        raise PreconditionFailedError(
            f"{site.name} is already in a cluster with {', '.join(others)}: reset it first"
        )
    catalog = _stored_catalog(site)
    holdings = {
        "queues": any(queue.durable and not queue.owner for queue in catalog.queues.values()),
        "exchanges": any(
            exchange.durable and exchange.name and not exchange.name.startswith("amq.")
            for exchange in catalog.exchanges.values()
        ),
        "policies": bool(catalog.policies),
        "vhosts": len(catalog.vhosts) > 1,
        "users": len(catalog.users) > 1,
    }
    if held := [kind for kind, present in holdings.items() if present]:
        raise PreconditionFailedError(
            f"only an empty node may join a cluster, and {site.name} has {', '.join(held)} "
            "of its own: reset it first"
        )


def _stored_catalog(site: LocalMembership) -> Catalog:
    catalog = Catalog()
    if site.catalog_path.exists():
        CatalogApplier(catalog, lambda: None).catch_up(read_history(site.catalog_path))
    return catalog


def _clear(site: LocalMembership) -> None:
    """The roster goes first and is written last, so a crash leaves a node that is not enrolled."""
    try:
        site.roster_path.unlink(missing_ok=True)
        if site.folder.exists():
            shutil.rmtree(site.folder)
        site.folder.mkdir(mode=0o700, parents=True)
        sync_folder(site.folder.parent)
    except OSError as error:
        raise StoreFileError(f"cannot prepare {site.folder}: {error.strerror}") from None
