"""Server-named exclusive queues, which reach the store only if they last."""

import pytest
from msgspec.structs import replace
from pika.spec import Queue as QueueMethod

from tests.conformance.wire import method_frame
from tests.simulation.world import World
from warrenmq.core.catalog.actors import INTERNAL, Actor
from warrenmq.core.catalog.commands.arguments import ChangeQueueArguments
from warrenmq.core.catalog.commands.parameters import SetVhostLimits
from warrenmq.core.catalog.commands.topology import Bind, DeleteQueue, MovePlacement
from warrenmq.core.catalog.commands.vhosts import AddVhost, DeleteVhost
from warrenmq.core.catalog.draft import Draft
from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.catalog.records import Binding, Owner, Placement, Queue, Vhost
from warrenmq.core.errors import OutcomeUnknownError, PreconditionFailedError, UnavailableError
from warrenmq.core.members import applier
from warrenmq.core.members.endings import ABANDON_AFTER_MS, REFUSED_FOR_MS
from warrenmq.core.members.placing import forget_node, mark_copies_lost
from warrenmq.core.members.unstored.own import STORE_AFTER_MS, UNSTORED_MAX
from warrenmq.core.message.tables import encode_table

ALICE = Actor("alice")


def settled(**options):
    world = World(**options)
    world.run(100)
    return world


def submit(world, on, command):
    answers = []
    world[on].changes.submit(command, answers.append, ALICE)
    return answers


def answer(world, answers):
    world.time.run(30_000, until=lambda: answers)
    (error,) = answers
    return error


def begin_declaring(world, on="a", vhost="/", name=None):
    node, serial = world[on], world.next_serial()
    owner, placer = Owner(on, node.peers.boot, serial), node.queues.placer
    queue = Queue(vhost, name or f"amq.gen-{serial}", placer.new_id(), owner=owner)
    return queue, submit(world, on, placer.declare_queue(queue))


def declare(world, **options):
    queue, answers = begin_declaring(world, **options)
    assert answer(world, answers) is None
    return queue


def delete(world, queue, on="a"):
    return answer(world, submit(world, on, DeleteQueue(queue.id)))


def binding_to(queue):
    return Binding("/", "amq.direct", queue.name, True, b"key")


def limit_to_one(queue):
    return ChangeQueueArguments("/", queue.name, encode_table({"x-max-length": 1}))


def holders(world, queue):
    running = [node for node in world.nodes.values() if node.alive]
    return "".join(node.name for node in running if queue.id in node.catalog.queues_by_id)


def is_stored(world, queue):
    return queue.id in world.catalog.queues_by_id


def watch_events(world):
    """Who reported each queue's creation and deletion."""
    events = []

    def note(node, actor, changes):
        for old, new in changes:
            if isinstance(old or new, Queue):
                what = "changed" if old and new else "created" if new else "deleted"
                events.append((node, actor, what))

    for name, node in world.nodes.items():
        node.changes.own.watch(lambda actor, changes, name=name: note(name, actor, changes))
    return events


@pytest.mark.parametrize("cores", ["", "221"])
def test_a_short_lived_queue_is_on_every_node_and_never_in_the_store(cores):
    world = settled(cores=cores)
    version, events = world.catalog.version, watch_events(world)
    queue = declare(world)
    assert holders(world, queue) == "".join(world.nodes)
    assert queue not in world["b"].changes.applier.snapshot().records
    world.publisher("c").publish_confirmed(queue.name, 2, persistent=False)
    assert world.ask("b", queue.name, "inspect").ready == 2
    assert delete(world, queue) is None
    assert not holders(world, queue)
    world.run(10_000)
    assert world.catalog.version == version
    assert events == [("a", ALICE, "created"), ("a", ALICE, "deleted")]


def test_a_connection_takes_its_queue_with_it():
    world = settled()
    version, channel = world.catalog.version, world.channel("a")
    channel.socket.send(method_frame(QueueMethod.Declare(exclusive=True, nowait=True)))
    world.run(100)
    (queue,) = world["c"].catalog.queues.values()
    channel.connection.kill()
    world.run(100)
    assert not holders(world, queue)
    assert world.catalog.version == version


def test_a_queue_that_lasts_is_stored_with_its_messages_and_reported_once():
    world = settled()
    events, queue, publisher = watch_events(world), declare(world), world.publisher("b")
    publisher.publish_confirmed(queue.name, 2, persistent=False)
    world.run(2 * STORE_AFTER_MS)
    assert is_stored(world, queue)
    publisher.publish_confirmed(queue.name, persistent=False)
    assert world.ask("c", queue.name, "inspect").ready == 3
    assert delete(world, queue) is None
    assert not holders(world, queue)
    assert events == [("a", ALICE, "created"), ("a", ALICE, "deleted")]


def test_a_binding_and_its_queue_are_stored_in_one_commit():
    world = settled()
    version, queue = world.catalog.version, declare(world)
    assert answer(world, submit(world, "a", Bind(binding_to(queue)))) is None
    assert is_stored(world, queue)
    assert world.catalog.has_binding(binding_to(queue))
    assert world.catalog.version == version + 1


def test_a_deletion_that_shares_a_commit_with_the_binding_leaves_nothing():
    world = settled()
    events, queue = watch_events(world), declare(world)
    submit(world, "a", Bind(binding_to(queue)))
    assert delete(world, queue) is None
    assert not holders(world, queue)
    world.run(10_000)
    assert not is_stored(world, queue)
    assert not world.catalog.has_binding(binding_to(queue))
    assert events == [("a", ALICE, "created"), ("a", ALICE, "deleted")]


def test_no_command_stores_a_record_that_depends_on_an_unstored_queue():
    world = settled()
    queue = declare(world)
    catalog = world["b"].catalog
    moved = replace(catalog.placements[queue.id], version=2)
    draft = Draft(catalog)
    assert isinstance(draft.run(Bind(binding_to(queue))), UnavailableError)
    assert isinstance(draft.run(MovePlacement(moved)), UnavailableError)
    assert isinstance(draft.run(limit_to_one(queue)), UnavailableError)
    mark_copies_lost(draft, "a")
    forget_node(draft, "a")
    assert draft.finish() is None
    assert holders(world, queue) == "abc"


def test_a_name_that_a_client_chose_is_stored_before_the_answer():
    world = settled()
    assert is_stored(world, declare(world, name="replies"))


def test_below_level_two_it_is_stored_before_the_answer():
    world = settled(level=LEVEL_0_1)
    assert is_stored(world, declare(world))


def test_while_a_member_is_down_it_is_stored_before_the_answer():
    world = settled()
    world.crash("c")
    world.run(100)
    assert is_stored(world, declare(world))


def test_a_node_keeps_only_so_many_unstored():
    world = settled()
    declarations = [begin_declaring(world) for _ in range(UNSTORED_MAX + 5)]
    assert all(answer(world, answers) is None for _, answers in declarations)
    assert len(world.catalog.queues) == 5


def test_two_nodes_cannot_both_take_the_last_place_under_a_limit():
    world = settled()
    declare(world)
    world.change(SetVhostLimits("/", {"max-queues": 2}))
    races = [begin_declaring(world, on)[1] for on in "bc"]
    errors = [answer(world, answers) for answers in races]
    assert {type(error) for error in errors} == {type(None), PreconditionFailedError}


def test_it_goes_with_its_vhost():
    world = settled()
    world.change(AddVhost(Vhost("v")))
    events, queue = watch_events(world), declare(world, vhost="v")
    world.change(DeleteVhost("v"))
    assert not holders(world, queue)
    world.change(AddVhost(Vhost("v")))
    world.run(10_000)
    assert not holders(world, queue)
    assert events == [("a", ALICE, "created"), ("a", INTERNAL, "deleted")]


def test_an_operator_deletes_it_through_another_node():
    world = settled()
    events, queue = watch_events(world), declare(world)
    assert delete(world, queue, on="c") is None
    assert not holders(world, queue)
    assert events == [("a", ALICE, "created"), ("c", ALICE, "deleted")]


@pytest.mark.parametrize("on", "ac")
def test_an_operator_changes_its_arguments(on):
    world = settled()
    events, queue = watch_events(world), declare(world)
    assert answer(world, submit(world, on, limit_to_one(queue))) is None
    world.publisher("b").publish_confirmed(queue.name, 3, persistent=False)
    assert world.ask("b", queue.name, "inspect").ready == 1
    assert events == [("a", ALICE, "created"), (on, ALICE, "changed")]


def test_a_node_that_missed_the_announcement_has_the_queue_from_the_store_before_the_answer():
    world = settled()
    world.block("b", "c")
    world.block("c", "b")
    queue = declare(world, on="b")
    assert is_stored(world, queue)
    assert holders(world, queue) == "abc"


def test_a_node_that_is_cut_off_does_not_say_that_it_has_declared_one():
    world = settled()
    world.isolate("a")
    assert isinstance(answer(world, begin_declaring(world)[1]), OutcomeUnknownError)


def test_a_node_that_missed_a_deletion_hears_of_it_with_the_next_link():
    world = settled()
    queue = declare(world)
    world.isolate("c")
    assert delete(world, queue) is None
    assert holders(world, queue) == "c"
    world.heal()
    world.run(2_000)
    assert not holders(world, queue)


@pytest.mark.parametrize("restarts", [False, True])
def test_it_goes_with_a_node_that_crashes(restarts):
    world = settled()
    events, queue = watch_events(world), declare(world)
    world.crash("a")
    if restarts:
        world.start("a")
    world.run(REFUSED_FOR_MS + 2_000)
    assert not holders(world, queue)
    assert events == [("a", ALICE, "created"), ("b", INTERNAL, "deleted")]


def test_it_outlasts_a_short_partition_with_what_was_published_meanwhile():
    world = settled()
    queue = declare(world)
    world.isolate("a")
    sent = world.publisher("b").publish(queue.name, persistent=False)
    world.run(8_000)
    assert holders(world, queue) == "abc"
    world.heal()
    world.run(10_000)
    assert sent.accepted
    assert is_stored(world, queue)
    assert world.ask("c", queue.name, "inspect").ready == 1


def test_one_that_comes_back_after_a_long_partition_takes_no_publish_for_a_repeat():
    world = settled()
    queue, publisher = declare(world), world.publisher("b")
    publisher.publish_confirmed(queue.name, persistent=False)
    world.isolate("a")
    world.run(ABANDON_AFTER_MS + 10_000)
    assert holders(world, queue) == "a"
    assert delete(world, queue, on="b") is None
    world.heal()
    world.run(10_000)
    assert holders(world, queue) == "abc"
    publisher.publish_confirmed(queue.name, persistent=False)
    assert world.ask("a", queue.name, "inspect").ready == 2


def test_one_that_was_stored_and_deleted_behind_its_nodes_back_stays_deleted():
    # With no vote, it cannot read the store by itself.
    world = settled(names="abcd")
    queue = declare(world, on="d")
    submit(world, "d", Bind(binding_to(queue)))
    world.time.run(1_000, until=lambda: is_stored(world, queue))
    world.isolate("d")
    world.run(ABANDON_AFTER_MS + 10_000)
    assert holders(world, queue) == "d"
    # It then asks the store again before it has caught up.
    world.network.slowness_ms = 600
    world.heal()
    world.run(20_000)
    assert not holders(world, queue)


@pytest.mark.parametrize("seed", range(6))
def test_after_any_faults_all_nodes_have_just_the_queues_that_are_alive(seed, monkeypatch):
    if seed % 2:
        # Nodes then catch up by snapshots, which can skip a queue's whole life in the store.
        monkeypatch.setattr(applier, "RECENT_ENTRIES_MAX", 1)
    world = settled(seed=seed)
    random, kept = world.random, []

    def delete_for_good(node, queue):
        def answered(error):
            if error is not None:
                node.call_later(500, lambda: delete_for_good(node, queue))

        node.changes.submit(DeleteQueue(queue.id), answered)

    faults = [world.crash, world.isolate, world.freeze, lambda _: world.stall_store()]
    faults.append(lambda name: world.network.reset(name, random.choice("abc")))
    for _ in range(8):
        fault_at = random.randrange(20)
        for step in range(20):
            if step == fault_at:
                random.choice(faults)(random.choice("abc"))
            node = random.choice(world.serving())
            own = [each for each in kept if each[0].owner.boot == node.peers.boot]
            chance = random.random()
            if chance < 0.5 or not own:
                kept.append(begin_declaring(world, node.name))
            elif chance < 0.65:
                submit(world, node.name, Bind(binding_to(own[-1][0])))
            else:
                kept.remove(own[-1])
                delete_for_good(node, own[-1][0])
            world.run(random.choice([0, 1, 3, 10, 100]))
        world.run(random.choice([0, 3_000, 7_000]))
        world.recover()
        world.run_until(lambda: len(world.serving()) == 3)
        world.run(random.choice([100, 3_000]))
    world.run(20_000)
    boots = {node.peers.boot for node in world.nodes.values()}
    alive = [(queue, answers) for queue, answers in kept if queue.owner.boot in boots]
    stored = set(world.catalog.queues_by_id)
    assert {queue.id for queue, answers in alive if answers == [None]} <= stored
    assert stored <= {queue.id for queue, _ in alive}
    for record in world.catalog.records():
        assert not isinstance(record, Placement) or record.queue_id in stored
        assert not isinstance(record, Binding) or world.catalog.is_in_force(record)
    for node in world.nodes.values():
        assert set(node.catalog.queues_by_id) == set(node.catalog.placements) == stored
