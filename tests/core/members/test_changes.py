from functools import partial

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from tests.support.control_plane import World
from warrenmq.core.catalog.commands.topology import (
    DeclareExchange,
    DeclareQueue,
    DeleteExchange,
    DeleteQueue,
)
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.records import Exchange, Placement, Queue, Vhost
from warrenmq.core.catalog.transactions import Transaction, finish
from warrenmq.core.errors import (
    BrokerError,
    OutcomeUnknownError,
    PreconditionFailedError,
    UnavailableError,
)
from warrenmq.core.members.applier import RECENT_ENTRIES_MAX
from warrenmq.core.members.commands import Barrier
from warrenmq.core.members.follower import CHUNK_BYTES, PROGRESS_DELAY_MS
from warrenmq.core.members.history_coding import decode_history, encode_history
from warrenmq.core.members.messages import Committed
from warrenmq.core.members.peers import Topic
from warrenmq.core.members.store import CatalogEntry, CatalogHistory, CatalogSnapshot
from warrenmq.core.runtime import Supervisor


class Note(Command, frozen=True):
    """Appends to a list in the catalog, so that a repeat or a reordering shows."""

    text: str

    def apply(self, draft):
        vhost = draft.catalog.vhosts["/"]
        draft.put(replace(vhost, tags=(*vhost.tags, self.text)))


class Crash(Command, frozen=True):
    def apply(self, draft):
        draft.put(Vhost("half-made"))
        raise KeyError("a bug")


def notes(node):
    return node.catalog.vhosts["/"].tags


def declare(name, kind="direct"):
    return DeclareExchange(Exchange("/", name, kind))


@pytest.mark.parametrize("origin", "abx")
def test_a_change_is_everywhere_when_it_is_answered(origin):
    world = World(followers="x")
    assert world.do(origin, declare("orders")) is None
    assert all(("/", "orders") in node.catalog.exchanges for node in world.nodes.values())


def test_a_change_costs_messages_in_proportion_to_the_nodes_and_waits_for_no_timer():
    world = World(followers="stuvwxyz")
    world.latency = lambda: 0
    world.bytes_carried.clear()
    for number in range(20):
        assert world.wait(world["x"].submit(Note(str(number))), within_ms=0) is None
    assert sum(map(len, world.bytes_carried.values())) <= 20 * 3 * len(world.nodes)


@pytest.mark.parametrize("origin", "abx")
def test_a_change_that_another_node_has_just_made_is_everywhere_when_it_is_answered(origin):
    world = World(followers="xy")
    world.latency = lambda: 0
    world.cut("a", "y")
    world["c"].submit(declare("orders"))
    world.time.run(0)
    answer = world[origin].submit(declare("orders"))
    assert world.wait(answer, within_ms=3 * PROGRESS_DELAY_MS) is None
    assert len(world.store.entries) == 1
    reached = [world[name] for name in world.nodes if world[origin].peers.is_up(name)]
    assert all(("/", "orders") in node.catalog.exchanges for node in reached)


def test_concurrent_changes_share_transactions_and_keep_their_order():
    world = World(followers="x")
    answers = [world[name].submit(Note(f"{name}{n}")) for n in range(500) for name in "bx"]
    world.time.run(100)
    assert [answer.error for answer in answers] == [None] * 1000
    assert len(world.store.entries) <= 2
    assert [n for n in notes(world["a"]) if n[0] == "x"] == [f"x{n}" for n in range(500)]


def test_a_refusal_or_a_bug_harms_no_other_command_in_the_batch():
    world = World()
    commands = [declare("one"), declare("one", "fanout"), Crash(), declare("two")]
    answers = [world["b"].submit(command) for command in commands]
    world.time.run(100)
    kinds = [type(answer.error) for answer in answers]
    assert kinds == [type(None), PreconditionFailedError, BrokerError, type(None)]
    assert set(world["c"].catalog.exchanges) == {("/", "one"), ("/", "two")}
    assert "half-made" not in world["a"].catalog.vhosts


@pytest.mark.parametrize("after_ms", range(12))
def test_a_change_whose_coordinator_dies_is_made_once_and_answered_soon(after_ms):
    world = World(followers="x", seed=after_ms)
    answer = world["x"].submit(Note("once"))
    world.time.run(after_ms)
    world.kill("a")
    assert world.wait(answer, within_ms=60) is None
    assert [notes(world[name]) for name in "bcx"] == [("once",)] * 3


def test_two_coordinators_lose_nothing():
    world = World()
    world.isolate("a")
    world.time.run(50)
    assert (world["a"].changes.coordinator(), world["c"].changes.coordinator()) == ("a", "b")
    answers = [world[name].submit(Note(name)) for name in "ac"]
    world.time.run(2_000)
    assert [answer.error for answer in answers] == [None, None]
    assert {notes(node) for node in world.nodes.values()} in ({("a", "c")}, {("c", "a")})


def test_a_stale_coordinator_answers_neither_no_change_nor_a_refusal_from_its_own_catalog():
    world = World()
    for name in ("kept", "retyped"):
        world.do("a", declare(name))
    world.isolate("a")
    world.time.run(50)

    world.do("b", DeleteExchange("/", "kept", False))
    assert ("/", "kept") in world["a"].catalog.exchanges
    assert world.do("a", declare("kept")) is None
    assert world.store.entries[-1].transaction.puts == [Exchange("/", "kept", "direct")]

    world.do("b", DeleteExchange("/", "retyped", False))
    assert world.do("a", declare("retyped", "fanout")) is None


def test_without_a_majority_changes_are_refused_at_once():
    world = World(followers="x")
    world["a"].store.cut = True
    world.kill("b")
    world.kill("c")
    world.time.run(10)
    for name in "ax":
        error = world.wait(world[name].submit(declare("orders")), within_ms=1)
        assert type(error) is UnavailableError
        assert "a majority of the voters is not running (waiting for b, c)" in str(error)
        assert not world[name].changes.is_current()


def test_without_a_disc_node_changes_are_refused_until_it_returns():
    world = World(voters="a", followers="x")
    world.kill("a")
    assert "no disc node is running (waiting for a)" in str(world.do("x", declare("orders")))
    world.restart("a")
    assert world.do("x", declare("orders")) is None


def test_a_timeout_is_unknown_and_the_change_may_still_reach_everyone():
    world = World(voters="a", followers="x")
    world["a"].store.cut = True
    assert type(world.wait(world["x"].submit(Note("late")), 6_000)) is OutcomeUnknownError
    world["a"].store.release()
    world.time.run(5_000)
    assert notes(world["x"]) == ("late",)


def test_a_change_that_was_given_up_on_never_overtakes_a_later_one():
    world = World(voters="a", followers="x")
    store = world["a"].store
    store.cut = True
    assert type(world.wait(world["x"].submit(declare("e")), 6_000)) is OutcomeUnknownError
    store.cut = False
    assert world.wait(world["x"].submit(DeleteExchange("/", "e", False)), 4_000) is None
    store.release()
    world.time.run(5_000)
    assert not world["x"].catalog.exchanges


def test_a_follower_that_was_briefly_away_fetches_only_what_it_missed():
    world = World(followers="x")
    world.do("a", declare("n" * 200))
    for number in range(500):
        world["a"].submit(declare(f"exchange-{number}"))
    world.time.run(100)
    world.isolate("x")
    world.do("a", declare("missed"))
    world.bytes_carried.clear()
    world.heal()
    world.time.run(50)
    assert ("/", "missed") in world["x"].catalog.exchanges
    assert sum(world.bytes_carried["x"]) < 1_000


def test_a_follower_far_behind_loads_a_snapshot_in_chunks_even_if_its_source_dies():
    world = World(followers="x")
    world.isolate("x")
    for number in range(3_000):
        world["a"].submit(declare(f"{number:0200}"))
    for number in range(RECENT_ENTRIES_MAX + 1):
        world.wait(world["a"].submit(declare(f"one-by-one-{number}")), 200)
    world.heal()
    world.time.run(100, until=lambda: max(world.bytes_carried["x"]) > CHUNK_BYTES)
    world.kill("a")
    world.time.run(100)
    assert world["x"].catalog.exchanges == world["b"].catalog.exchanges
    assert max(world.bytes_carried["x"]) < CHUNK_BYTES + 100


def test_a_returning_node_is_not_current_until_it_has_caught_up():
    world = World(followers="x")
    world.isolate("x")
    world.do("a", declare("missed"))
    world.heal()
    world.time.run(100, until=world["x"].changes.is_current)
    assert world["x"].changes.is_current()
    assert ("/", "missed") in world["x"].catalog.exchanges


def test_a_node_cut_off_from_the_coordinator_follows_through_the_others():
    world = World(followers="x")
    world.cut("a", "x")
    assert world.do("b", Note("relayed")) is None
    assert notes(world["x"]) == ("relayed",)


@pytest.mark.parametrize(("followers", "synced"), [("", 1), ("x", 3)])
def test_only_a_lone_node_skips_the_disk_and_only_for_transient_queues(followers, synced):
    world = World(voters="a", followers=followers)
    for queue in (Queue("/", "transient", 1), Queue("/", "durable", 2, durable=True)):
        assert (
            world.do("a", DeclareQueue(queue, (Placement(queue.id, 1, 1, "a", {"a": 1}),))) is None
        )
    assert world.do("a", DeleteQueue(1)) is None
    assert world["a"].store.durable_commits == synced


@pytest.mark.parametrize("seed", range(40))
def test_under_random_faults_every_answer_is_true_and_all_nodes_agree(seed):
    world = World(followers="xy", seed=seed)
    random, names, submitted = world.random, list(world.nodes), []
    for number in range(150):
        node = world[random.choice(names)]
        match random.randrange(14):
            case 0:
                world.restart(node.name)
            case 1:
                world.cut(*random.sample(names, 2))
            case 2:
                world.heal()
            case 3:
                node.store.cut = True
            case 4 | 5:
                node.store.release()
            case _:
                submitted.append((node, str(number), node.submit(Note(str(number)))))
        world.time.run(random.choice([0, 1, 2, 5, 20, 2_000]))
    for node in world.nodes.values():
        node.store.release()
    world.heal()
    world.time.run(20_000)

    (history,) = {notes(node) for node in world.nodes.values()}
    assert len(set(history)) == len(history) > 0
    for node, text, answer in submitted:
        assert answer.given or not node.alive
        if answer.error is None:
            assert text in history
        elif type(answer.error) is UnavailableError:
            assert text not in history
    for origin in {node for node, _, _ in submitted}:
        own = [text for node, text, _ in submitted if node is origin and text in history]
        assert own == sorted(own, key=history.index)


@pytest.mark.parametrize("seed", range(30))
def test_a_change_of_unknown_outcome_is_settled_once_a_barrier_is_answered(seed):
    world = World(followers="x", seed=seed)
    random, names, node = world.random, list(world.nodes), world["x"]
    absent, unknown = set(), []

    def ask(text):
        node.changes.submit(Note(text), partial(answered, text))

    def answered(text, error):
        if type(error) is OutcomeUnknownError:
            unknown.append(text)
            node.changes.submit(Barrier(), partial(settled, text))

    def settled(text, error):
        if error is not None:
            node.changes.submit(Barrier(), partial(retry_later, text))
        elif text not in notes(node):
            absent.add(text)

    def retry_later(text, error):
        node.call_later(500 if error else 0, partial(settled, text, error))

    for name in "abc":
        world[name].store.cut = True
    ask("first")
    world.time.run(6_000)
    for number in range(120):
        store = world[random.choice("abc")].store
        match random.randrange(8):
            case 0 | 1:
                store.cut = True
                ask(str(number))
            case 2:
                store.cut = False
            case 3:
                store.release()
            case 4:
                world.cut(*random.sample(names, 2))
            case 5:
                world.heal()
            case _:
                ask(str(number))
        world.time.run(random.choice([0, 1, 2, 5, 20, 3_000]))
    for each in world.nodes.values():
        each.store.release()
    world.heal()
    world.time.run(20_000)
    assert unknown and absent.isdisjoint(notes(node))


def test_a_late_refusal_from_an_earlier_coordinator_does_not_hide_the_change():
    world = World(followers="x")
    world.do("a", declare("e"))
    world["b"].store.cut = True
    answer = world["x"].submit(declare("e", "fanout"))
    # Its answer is held up until the command has gone to b.
    held = []
    world["a"].store.read = lambda _, done: held.append(partial(done, CatalogHistory()))
    world.time.run(100, until=lambda: held)
    world.cut("a", "x")
    world.time.run(10)
    world.heal()
    held.pop()()
    world.time.run(10)
    # b may yet find the exchange gone, and make the change.
    assert not answer.given


def test_a_refusal_may_quote_bytes_that_are_not_text():
    world = World()
    table = b"\x12alternate-exchangeS\0\0\0\x01"
    declared = [DeclareExchange(Exchange("/", "e", "direct", arguments=table + b"a"))]
    declared.append(DeclareExchange(Exchange("/", "e", "direct", arguments=table + b"\xff")))
    errors = [world.do("b", command) for command in declared]
    assert [type(error) for error in errors] == [type(None), PreconditionFailedError]


@pytest.mark.parametrize("name", "ax")
@pytest.mark.parametrize("is_away", [False, True])
def test_a_fault_in_applying_a_change_is_fatal(name, is_away):
    class Recording(Supervisor):
        def fatal(self, error):
            faults.append(error)

    faults = []
    world = World(followers="x", supervisor=Recording())
    world[name].catalog.watch(lambda _: 1 / 0)
    if is_away:
        world.isolate(name)
    world["b"].submit(declare("e"))
    world.time.run(100)
    world.heal()
    world.time.run(100)
    assert [type(fault) for fault in faults] == [ZeroDivisionError]


def test_entries_that_arrive_together_are_applied_over_several_turns():
    world = World(followers="x")
    node, start = world["x"], world.store.version
    for version in range(start + 1, start + 200):
        entry = CatalogEntry(Transaction(version, [Vhost(str(version))], []), [])
        node.peers.received("a", Topic.CATALOG, msgpack.encode(Committed(entry)))
    assert node.catalog.version == start + 1
    world.time.run(10)
    assert node.catalog.version == start + 199


def test_a_history_is_coded_in_steps_and_as_release_0_1_codes_it():
    records = [Vhost(str(number)) for number in range(5_000)]
    entries = [CatalogEntry(Transaction(version, records[:2], []), []) for version in range(8, 20)]
    for history in (CatalogHistory(), CatalogHistory(CatalogSnapshot(7, records, []), entries)):
        assert msgpack.decode(finish(encode_history(history)), type=CatalogHistory) == history
        assert finish(decode_history(msgpack.encode(history))) == history
    assert len(list(encode_history(history))) > 5
    assert len(list(decode_history(msgpack.encode(history)))) > 5
