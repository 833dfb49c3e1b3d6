"""Changes that are too large for one transaction, and nodes of release 0.1.0 among the voters."""

from random import Random

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from tests.support.control_plane import World
from warrenmq.core.catalog import draft
from warrenmq.core.catalog.commands.topology import Bind, DeclareQueue, DeleteExchange, DeleteQueue
from warrenmq.core.catalog.commands.users import DeleteUser
from warrenmq.core.catalog.commands.vhosts import AddVhost, DeleteVhost
from warrenmq.core.catalog.draft import STEP_WEIGHT, Together, Transaction, encode_command
from warrenmq.core.catalog.levels import LEVEL_0_1, LEVEL_0_2
from warrenmq.core.catalog.records import (
    Binding,
    Deletion,
    Exchange,
    FeatureLevel,
    Permission,
    Placement,
    Queue,
    User,
    Vhost,
)
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import OutcomeUnknownError, PreconditionFailedError, UnavailableError
from warrenmq.core.members import submitter
from warrenmq.core.members.commands import RemoveMember
from warrenmq.core.members.store import CatalogEntry
from warrenmq.core.message.tables import encode_table
from warrenmq.core.routing.router import Router

MANY = 1_500
# A command that starts in a transaction that is nearly full, and a step of clearing up.
RECORDS_MAX = 3 * 260

both_levels = pytest.mark.parametrize("level", [LEVEL_0_1, LEVEL_0_2])


def queue_records(number, vhost="v", leader="a", mirrors=()):
    in_sync = dict.fromkeys((leader, *mirrors), 1)
    return [Queue(vhost, f"q{number}", number), Placement(number, 1, 1, leader, in_sync, mirrors)]


def declare(number, name=None):
    queue, placement = queue_records(number)
    return DeclareQueue(replace(queue, name=name or queue.name), (placement,))


def bound(count=MANY, arguments=b"", **flags):
    return [
        Exchange("v", "e", "topic", **flags),
        *queue_records(1),
        *(Binding("v", "e", "q1", True, b"k%d" % key, arguments) for key in range(count)),
    ]


def world_with(level, records):
    world = World(followers="x")
    records = [Vhost("v"), *records, *[FeatureLevel(level)] * (level > LEVEL_0_1)]
    world.store.commit(CatalogEntry(Transaction(2, records, []), []))
    world.time.run(3_000)
    world.routers = {
        name: Router(node.catalog, name, Random(0)) for name, node in world.nodes.items()
    }
    return world


def transactions(world):
    return [entry.transaction for entry in world.store.entries[1:]]


def settle(world):
    world.time.run(5_000)
    assert max(len(each.puts) + len(each.deletes) for each in transactions(world)) <= RECORDS_MAX
    catalogs = [node.catalog for node in world.nodes.values() if node.alive]
    assert len({(each.version, each.size) for each in catalogs}) == 1
    assert not catalogs[0].deletions
    return catalogs[0]


def stored(catalog, kind):
    return [record for record in catalog.records() if isinstance(record, kind)]


def assert_readable_by_0_1(world):
    """It knows no `Deletion`, and expects both ends of each binding and each queue's vhost."""
    catalog = Catalog()
    catalog.load(1, world.store.base.records)
    for entry in world.store.entries:
        catalog.apply(entry.transaction)
        assert not catalog.deletions
        assert all(map(catalog.is_in_force, stored(catalog, Binding)))
        assert catalog.placements.keys() == catalog.queues_by_id.keys()
        assert all(vhost in catalog.vhosts for vhost, _ in [*catalog.queues, *catalog.exchanges])


@both_levels
def test_a_large_vhost_is_deleted_in_steps(level):
    queues = [record for number in range(2, 500) for record in queue_records(number)]
    world = world_with(level, [*bound(), *queues, Permission("v", "u", "", "", "")])
    assert world.wait(world["x"].submit(DeleteVhost("v")), 1_000) is None
    catalog = settle(world)
    assert set(catalog.vhosts) == {"/"}
    assert not stored(catalog, Binding | Exchange | Queue | Placement | Permission)
    if level == LEVEL_0_1:
        assert_readable_by_0_1(world)


@both_levels
@pytest.mark.parametrize("auto_delete", [False, True])
@pytest.mark.parametrize("command", [DeleteQueue(1), DeleteExchange("v", "e")], ids=type)
def test_many_bindings_go_with_either_end_in_steps(level, command, auto_delete):
    world = world_with(level, bound(auto_delete=auto_delete))
    assert world.wait(world["x"].submit(command), 1_000) is None
    catalog = settle(world)
    is_queue = isinstance(command, DeleteQueue)
    assert not stored(catalog, Binding)
    assert bool(catalog.queues) != is_queue
    assert bool(catalog.exchanges) == (is_queue and not auto_delete)
    if level == LEVEL_0_1:
        assert_readable_by_0_1(world)


def test_steps_are_bounded_in_bytes_too():
    world = world_with(LEVEL_0_2, bound(100, encode_table({"filler": "x" * 30_000})))
    world.do("x", DeleteQueue(1))
    assert not stored(settle(world), Binding)
    assert max(len(msgpack.encode(each)) for each in transactions(world)) < 2 * STEP_WEIGHT


def test_a_deletion_outlives_the_node_that_asked_and_the_coordinator():
    world = world_with(LEVEL_0_2, bound())
    assert world.do("a", DeleteVhost("v")) is None
    assert Deletion("vhost", "v", "") in world["b"].catalog.deletions
    world.kill("a")
    refusals = [world["x"].submit(command) for command in (declare(2), AddVhost(Vhost("v")))]
    assert set(settle(world).vhosts) == {"/"}
    assert all("being deleted" in str(answer.error) for answer in refusals)


def test_a_queue_that_is_declared_again_waits_for_the_old_bindings_to_go():
    world = world_with(LEVEL_0_2, bound())
    commands = [DeleteQueue(1), declare(2, "q1"), Bind(Binding("v", "e", "q1", True, b"k1400"))]
    answers = [world["x"].submit(command) for command in commands]
    assert stored(settle(world), Binding) == [commands[-1].binding]
    assert [answer.error for answer in answers] == [None] * 3


@pytest.mark.parametrize("kind", ["direct", "x-consistent-hash"])
def test_bindings_that_are_yet_to_be_removed_take_no_messages(kind):
    records = [
        Exchange("v", "front", kind, arguments=encode_table({"alternate-exchange": "rest"})),
        Exchange("v", "rest", "fanout"),
        Binding("v", "rest", "q2", True, b""),
        Binding("v", "front", "q1", True, b"1000000"),
        Binding("v", "front", "q3", True, b"1"),
    ]
    world = world_with(LEVEL_0_2, [*bound(), *queue_records(2), *queue_records(3), *records])
    world.do("x", DeleteQueue(1))
    catalog = world["x"].catalog
    assert catalog.has_binding(records[3]) and records[3] not in catalog.bindings_from("v", "front")
    (queue,) = world.routers["x"].route("v", "front", [b"1000000"], b"\0\0")
    assert queue.name == ("q2" if kind == "direct" else "q3")


@both_levels
def test_a_user_with_many_permissions_is_deleted_in_steps(level):
    grants = [Permission(f"v{number}", "u", "", "", "") for number in range(MANY)]
    world = world_with(level, [User("u", ""), *grants])
    assert world.wait(world["x"].submit(DeleteUser("u")), 1_000) is None
    assert not stored(settle(world), User | Permission)


def test_a_node_with_many_queues_is_forgotten_in_steps():
    placed = [queue_records(n, "v", "x", ("a",) * (n % 2)) for n in range(MANY)]
    world = world_with(LEVEL_0_2, [record for pair in placed for record in pair])
    world.kill("x")
    assert world.do("b", RemoveMember("x", "id-x")) is None
    placements = settle(world).placements.values()
    assert [(each.leader, each.in_sync) for each in placements] == [("", {"a": 1})] * (MANY // 2)


@both_levels
def test_many_commands_are_spread_over_transactions_and_keep_their_order(level):
    world = world_with(level, [])
    commands = [declare(number) for number in range(1_000)]
    answers = [world["x"].submit(command) for command in [*commands, DeleteQueue(999)]]
    other = world["b"].submit(declare(5_000))
    assert world.wait(other) is None and not answers[-1].given
    assert sorted(settle(world).queues_by_id) == [*range(999), 5_000]
    assert [answer.error for answer in answers] == [None] * 1_001


def test_a_transaction_that_would_outgrow_the_store_is_refused(monkeypatch):
    monkeypatch.setattr(draft, "TRANSACTION_BYTES_MAX", 50_000)
    world = world_with(LEVEL_0_1, bound())
    error = world.do("x", Together([encode_command(DeleteVhost("v"))]))
    assert type(error) is PreconditionFailedError and "too large" in str(error)
    assert len(stored(world["a"].catalog, Binding)) == MANY
    assert world.do("x", declare(2)) is None


def test_a_full_catalog_takes_deletions_and_nothing_new(monkeypatch):
    world = world_with(LEVEL_0_2, bound())
    monkeypatch.setattr(draft, "CATALOG_BYTES_MAX", world["a"].catalog.size // 2)
    assert "some must be deleted" in str(world.do("x", declare(2)))
    assert world.do("x", DeleteQueue(1)) is None
    settle(world)
    assert world.do("x", declare(2)) is None


def test_steps_that_are_cut_short_are_not_reported_as_nothing_done():
    world = world_with(LEVEL_0_1, bound())
    answer = world["x"].submit(DeleteVhost("v"))
    world.time.run(100, until=lambda: transactions(world))
    world.time.run(100, until=lambda: len(transactions(world)) > 1)
    world.isolate("x")
    assert type(world.wait(answer, 6_000)) is OutcomeUnknownError


def as_release_0_1(world, names):
    """These voters stop saying that they take steps."""
    for node in world.nodes.values():
        receive = node.peers.received

        def received(source, topic, payload, receive=receive):
            message = msgpack.decode(payload)
            if source in names:
                message.pop("takes_steps", None)
            receive(source, topic, msgpack.encode(message))

        node.peers.received = received
    # It makes each node announce itself again.
    world.do("a", declare(2))
    settle(world)


def test_a_large_deletion_goes_to_an_upgraded_voter():
    world = world_with(LEVEL_0_1, bound())
    as_release_0_1(world, "ab")
    before = world["c"].store.durable_commits
    assert world.wait(world["x"].submit(DeleteVhost("v")), 1_000) is None
    assert world["c"].store.durable_commits >= before + MANY // 256


def test_with_no_upgraded_voter_only_a_large_deletion_is_refused(monkeypatch):
    monkeypatch.setattr(submitter, "UNBOUNDED_RECORDS_MAX", MANY // 2)
    world = world_with(LEVEL_0_1, bound())
    as_release_0_1(world, "abc")
    large, small = world["x"].submit(DeleteVhost("v")), world["x"].submit(DeleteQueue(2))
    assert world.wait(small) is None
    assert type(large.error) is UnavailableError and "too large" in str(large.error)
