from random import Random

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from tests.support.catalogs import Workbench, binding
from warrenmq.core.catalog.commands.policies import ClearPolicy, SetPolicy
from warrenmq.core.catalog.commands.topology import (
    Bind,
    DeclareExchange,
    DeleteExchange,
    DeleteQueue,
    MovePlacement,
    Unbind,
)
from warrenmq.core.catalog.commands.vhosts import AddVhost, DeleteVhost
from warrenmq.core.catalog.draft import Command, Draft, decode_command, encode_command
from warrenmq.core.catalog.records import Exchange, Policy, Vhost
from warrenmq.core.catalog.state import Catalog, Transaction, identity_of
from warrenmq.core.errors import PreconditionFailedError, UnsupportedError
from warrenmq.core.routing.router import Router


class WriteThenRefuse(Command, frozen=True):
    def apply(self, draft):
        draft.put(Vhost("half-made"))
        raise PreconditionFailedError("no")


def contents(catalog):
    return {identity_of(record): record for record in catalog.records()}


def test_a_refused_command_leaves_nothing_and_spares_its_neighbours():
    bench = Workbench()
    with pytest.raises(PreconditionFailedError):
        bench.run(AddVhost(Vhost("before")), WriteThenRefuse(), AddVhost(Vhost("after")))
    assert sorted(bench.catalog.vhosts) == ["/", "after", "before"]


def test_changes_that_cancel_out_make_no_transaction():
    bench = Workbench()
    declare = bench.declaration("q")
    bench.run(declare, DeleteQueue(declare.queue.id))
    assert bench.catalog.version == 1


def test_watchers_see_a_redeclared_queue_as_one_that_left_and_one_that_came():
    bench = Workbench()
    old = bench.queue("q")
    seen = []
    bench.catalog.watch(seen.extend)
    declare = bench.declaration("q")
    bench.run(DeleteQueue(old.id), declare)
    assert seen.index((old, None)) < seen.index((None, declare.queue))
    bench.run(DeleteQueue(old.id))
    assert bench.catalog.queues["/", "q"] == declare.queue


def test_a_transaction_out_of_order_is_refused():
    with pytest.raises(ValueError, match="cannot follow"):
        Catalog().apply(Transaction(2, [], []))


def test_a_placement_moves_only_from_the_version_before():
    bench = Workbench()
    queue = bench.queue("q")
    placement = replace(bench.catalog.placements[queue.id], version=2)
    bench.run(MovePlacement(replace(placement, leader="b@host")))
    with pytest.raises(PreconditionFailedError, match="at version 2"):
        bench.run(MovePlacement(replace(placement, leader="c@host")))
    assert bench.catalog.placements[queue.id].leader == "b@host"
    with pytest.raises(PreconditionFailedError, match="deleted"):
        bench.run(DeleteQueue(queue.id), MovePlacement(replace(placement, version=3)))
    assert not bench.catalog.placements


def test_an_unknown_command_is_refused():
    payload = encode_command(DeleteQueue(1)).replace(b"DeleteQueue", b"DefeatQueue")
    with pytest.raises(UnsupportedError):
        decode_command(payload)


def random_command(bench, random):
    exchange, other, queue = (random.choice("abcd") for _ in range(3))
    to_queue = random.random() < 0.7
    link = binding(exchange, queue if to_queue else other, random.choice("12#"), to_queue=to_queue)
    kind = random.choice(["direct", "fanout", "topic", "headers", "x-consistent-hash"])
    choices = {
        DeclareExchange(Exchange("/", exchange, kind, auto_delete=random.random() < 0.3)): 20,
        DeleteExchange("/", exchange): 4,
        DeleteQueue(random.choice([0, *sorted(bench.catalog.queues_by_id)])): 4,
        Bind(link): 60,
        Unbind(link): 20,
        ClearPolicy("/", "p"): 2,
        DeleteVhost("/"): 0.3,
        AddVhost(Vhost("/")): 5,
    }
    policy = SetPolicy(Policy("/", "p", exchange, {"alternate-exchange": other}))
    commands = [*choices, bench.declaration(queue), policy]
    return random.choices(commands, [*choices.values(), 15, 3])[0]


@pytest.mark.parametrize("seed", range(8))
def test_every_way_of_reaching_a_version_gives_the_same_catalog_and_routes(seed):
    random = Random(seed)
    bench = Workbench()
    catalog, latecomer = bench.catalog, Catalog()
    late_router = Router(latecomer, "a@host", Random(0))
    for _ in range(80):
        before = contents(catalog)
        draft = Draft(catalog)
        for _ in range(random.randint(1, 12)):
            draft.run(random_command(bench, random))
        drafted = contents(catalog)
        transaction = draft.finish()
        assert contents(catalog) == before
        if transaction:
            catalog.apply(msgpack.decode(msgpack.encode(transaction), type=Transaction))
        assert contents(catalog) == drafted
        assert_nothing_dangles(catalog)
        if random.random() < 0.3:
            latecomer.load(catalog.version, random.sample([*drafted.values()], len(drafted)))
            assert contents(latecomer) == drafted
            for exchange in "abcd":
                address = ("/", exchange, [random.choice([b"1", b"2"])], b"\0\0")
                assert set(late_router.route(*address)) == set(bench.router.route(*address))


def assert_nothing_dangles(catalog):
    assert catalog.placements.keys() == catalog.queues_by_id.keys()
    assert set(catalog.queues.values()) == set(catalog.queues_by_id.values())
    for record in catalog.records():
        if identity_of(record)[0] == "binding":
            destinations = catalog.queues if record.to_queue else catalog.exchanges
            assert ("/", record.source) in catalog.exchanges
            assert ("/", record.destination) in destinations
