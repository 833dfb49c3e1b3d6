"""What a node without a cluster answers on its cluster port, and what others make of that."""

import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from msgspec import msgpack

from warrenmq.core.catalog.records import Member
from warrenmq.core.errors import PreconditionFailedError, UnavailableError
from warrenmq.server.config.formation import FormationSettings
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.links.names import Address
from warrenmq.server.links.server import LinkServer
from warrenmq.server.membership import formation
from warrenmq.server.membership.formation import FORMATION_VERB, Formation
from warrenmq.server.membership.joining import join, require_at_own_address
from warrenmq.server.membership.local import JOIN_VERB

HOST = "127.0.0.1"
CREDENTIALS = LinkCredentials(b"a cookie for these tests")


def run(scenario):
    async def with_stack():
        async with AsyncExitStack() as stack:
            await scenario(stack)

    asyncio.run(with_stack())


async def new_node(stack, prefix, folder, node_id="id"):
    name = f"{prefix}@{HOST}"
    links = LinkServer(name, CREDENTIALS)
    await links.listen(HOST, 0)
    stack.push_async_callback(links.close)
    return SimpleNamespace(
        name=name,
        node_id=node_id,
        host=HOST,
        port=links._servers[0].sockets[0].getsockname()[1],
        credentials=CREDENTIALS,
        links=links,
        zone="",
        cores=1,
        member_list_path=folder / "absent",
    )


def test_only_the_node_at_a_members_address_may_take_its_place(tmp_path):
    async def admit(payload):
        await require_at_own_address(CREDENTIALS, msgpack.decode(payload, type=Member))
        raise PreconditionFailedError("it may")

    async def scenario(stack):
        seed = await new_node(stack, "seed", tmp_path)
        seed.links.register(JOIN_VERB, admit)
        address = Address(HOST, seed.port, seed.name)
        wiped = await new_node(stack, "twin", tmp_path, "wiped")
        namesake = await new_node(stack, "twin", tmp_path, "namesake")
        # As on another machine, its name and port lead to the other.
        namesake.port = wiped.port
        with pytest.raises(UnavailableError, match="not what answers at"):
            await join(namesake, address, disc=True)
        with pytest.raises(PreconditionFailedError, match="it may"):
            await join(wiped, address, disc=True)

    run(scenario)


def test_the_first_by_name_leaves_founding_to_a_node_that_alone_is_told_to_bootstrap(
    tmp_path, monkeypatch
):
    founders = []
    monkeypatch.setattr(formation, "found", lambda local, _: founders.append(local.name))

    async def scenario(stack):
        first, second = [await new_node(stack, prefix, tmp_path) for prefix in ("early", "late")]
        listed = tuple(f"{node.name}:{node.port}" for node in (first, second))
        plain = Formation(first, FormationSettings(listed, None, 0, None), True, [])
        told = Formation(second, FormationSettings(listed, None, 0, second.name), True, [])
        first.links.register(FORMATION_VERB, plain._answer)
        second.links.register(FORMATION_VERB, told._answer)
        rounds = plain._join_or_found(), told._join_or_found()
        obstacle, _ = await asyncio.gather(*rounds, return_exceptions=True)
        assert founders == [second.name]
        assert isinstance(obstacle, UnavailableError)

    run(scenario)
