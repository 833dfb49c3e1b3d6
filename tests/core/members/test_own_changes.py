"""Each committed change is reported by one node, as the doing of whoever asked for it."""

from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.control_plane import World
from warrenmq.core.catalog.actors import INTERNAL, Actor
from warrenmq.core.catalog.commands.topology import Bind, DeclareExchange, DeleteExchange
from warrenmq.core.catalog.commands.users import AddUser, SetUserTags
from warrenmq.core.catalog.records import Binding, Exchange, FeatureLevel, User
from warrenmq.core.errors import OutcomeUnknownError
from warrenmq.core.members.commands import Barrier, RaiseLevel

ANN, BOB = Actor("ann", "http", "10.0.0.1"), Actor("bob", "amqp", "10.0.0.2")


def watched(world, *names):
    """A list that fills with (node, actor, record before, record after)."""
    reports = []
    for name in names or world.nodes:
        world[name].changes.own.watch(
            lambda actor, changes, name=name: reports.extend((name, actor, *c) for c in changes)
        )
    return reports


def submit(world, name, command, actor):
    answers = []
    world[name].changes.submit(command, answers.append, actor)
    return answers


def exchange(name):
    return Exchange("/", name, "direct")


def test_changes_that_share_a_transaction_keep_their_actors():
    world = World(followers="x")
    reports, before = watched(world), world["a"].catalog.version
    asked = [(name, Actor(f"{name}{n}")) for n in range(20) for name in "abx"]
    for name, actor in asked:
        submit(world, name, DeclareExchange(exchange(actor.user)), actor)
        submit(world, name, DeclareExchange(exchange(actor.user)), Actor("changes nothing"))
    world.time.run(200)
    assert world["a"].catalog.version - before <= 3
    assert Counter(reports) == Counter((n, a, None, exchange(a.user)) for n, a in asked)


def test_nobody_is_blamed_for_what_another_did_to_the_same_user():
    world = World()
    reports, user = watched(world), User("u", "")
    submit(world, "b", AddUser(user), ANN)
    submit(world, "b", SetUserTags("u", ("administrator",)), BOB)
    world.time.run(200)
    promoted = replace(user, tags=("administrator",))
    assert reports == [("b", ANN, None, user), ("b", BOB, user, promoted)]


@pytest.mark.parametrize("delay_ms", range(12))
def test_a_change_is_reported_once_whenever_its_coordinator_dies(delay_ms):
    world = World(followers="x")
    reports = watched(world)
    submit(world, "x", DeclareExchange(exchange("e")), ANN)
    world.time.run(delay_ms)
    world.kill("a")
    world.time.run(3_000)
    assert reports == [("x", ANN, None, exchange("e"))]


def test_a_change_that_commits_after_its_timeout_is_reported():
    world = World(followers="x")
    reports = watched(world)
    answers = submit(world, "x", DeclareExchange(exchange("e")), ANN)
    world.time.run(100, until=lambda: world["a"].catalog.exchanges)
    world.isolate("x")
    world.time.run(6_000)
    assert (type(answers[0]), reports) == (OutcomeUnknownError, [])
    world.heal()
    world.time.run(200)
    assert reports == [("x", ANN, None, exchange("e"))]


def test_a_restarted_node_does_not_report_its_old_changes_again():
    world = World(followers="x")
    world.do("x", DeclareExchange(exchange("e")))
    world.restart("x")
    reports = watched(world, "x")
    assert world.wait(world["x"].submit(Barrier()), 1_000) is None
    assert (("/", "e") in world["x"].catalog.exchanges, reports) == (True, [])


def test_the_coordinator_reports_the_rest_of_a_large_deletion():
    world = World()
    world.do("a", RaiseLevel(2, dict.fromkeys("abc", 0)))
    assert FeatureLevel(2) in world["a"].catalog.records()
    bindings = [Binding("/", "e", "e", False, b"%d" % n) for n in range(600)]
    for command in (DeclareExchange(exchange("e")), *map(Bind, bindings)):
        world["b"].submit(command)
    world.time.run(500)
    reports = watched(world)
    submit(world, "b", DeleteExchange("/", "e"), ANN)
    world.time.run(500)
    unbound = [report for report in reports if isinstance(report[2], Binding)]
    assert Counter(report[2] for report in unbound) == Counter(bindings)
    assert {report[:2] for report in unbound} == {("b", ANN), ("a", INTERNAL)}


def test_a_change_that_release_0_1_commits_is_reported(monkeypatch):
    monkeypatch.setattr("warrenmq.core.catalog.draft.Draft.authors_of", lambda *_: None)
    world = World()
    reports = watched(world)
    submit(world, "b", DeclareExchange(exchange("e")), ANN)
    world.time.run(100)
    assert reports == [("b", ANN, None, exchange("e"))]
