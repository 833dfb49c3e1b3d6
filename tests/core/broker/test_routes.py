from contextlib import suppress
from random import Random

import pytest

from tests.support.catalogs import NO_PROPERTIES, binding
from tests.support.client_bench import Bench
from warrenmq.core.broker.routes import ROUTE_ENTRIES_MAX
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog.commands.topology import (
    Bind,
    DeclareExchange,
    DeleteExchange,
    DeleteQueue,
    Unbind,
)
from warrenmq.core.catalog.draft import STEP_RECORDS, Draft
from warrenmq.core.catalog.records import Exchange, Permission
from warrenmq.core.errors import AccessRefusedError, BrokerError, NotFoundError
from warrenmq.core.message.tables import encode_table


@pytest.fixture
def bench():
    return Bench()


def open_session(bench):
    owner = bench.broker.new_connection()
    session = VhostSession(bench.broker, bench.users.principal("guest"), "/", owner=owner)
    session.open(lambda _: None)
    return session


def route_of(session, exchange, key):
    address = b"".join(bytes([len(part)]) + part for part in (exchange.encode(), key.encode()))
    return session.route_to(address)


def publish(session, exchange, key):
    """The queues that a message goes to."""
    scan = session.broker.scan
    scan.read(NO_PROPERTIES)
    routed = session.route_message(route_of(session, exchange, key), scan, NO_PROPERTIES, b"", b"")
    return {handle.queue for handle in routed.handles}


def test_reply_queues_come_and_go_without_costing_other_routes_or_leaving_their_own(bench):
    work, session = bench.workbench, open_session(bench)
    addresses = [("", "jobs"), ("amq.direct", "jobs"), ("amq.topic", "jobs.1"), ("amq.fanout", "")]
    for exchange, key in [("amq.direct", "jobs"), ("amq.topic", "jobs.*"), ("amq.fanout", "")]:
        work.bind(exchange, "jobs", key)
    assert all(publish(session, *address) for address in addresses)
    routes = [route_of(session, *address) for address in addresses]
    size = bench.broker.routes.size()

    for name in ("reply-1", "reply-2"):
        queue = work.queue(name)
        work.exchange(name, auto_delete=True)
        for exchange in (name, "amq.direct", "amq.topic"):
            work.bind(exchange, name, name)
        for exchange in ("", name, "amq.direct", "amq.topic"):
            assert publish(session, exchange, name) == {queue}
        work.run(DeleteQueue(queue.id))

    assert [route_of(session, *address) for address in addresses] == routes
    assert all(route.is_fixed for route in routes)
    assert bench.broker.routes.size() == size


def test_a_queue_that_replaces_another_under_the_same_binding_gets_the_messages(bench):
    work, session = bench.workbench, open_session(bench)
    bound = work.bind("amq.direct", "jobs", "key")
    (old,) = publish(session, "amq.direct", "key")
    work.run(DeleteQueue(old.id), work.declaration("jobs"), Bind(bound))
    assert publish(session, "amq.direct", "key") == {bench.catalog.queues["/", "jobs"]} != {old}


def test_a_queue_is_left_out_while_its_bindings_are_still_being_removed(bench):
    work, session = bench.workbench, open_session(bench)
    work.raise_level()
    keys = [str(number) for number in range(2 * STEP_RECORDS)]
    queue = work.queue("jobs")
    work.run(*(Bind(binding("amq.direct", "jobs", key)) for key in keys))
    assert all(publish(session, "amq.direct", key) for key in keys)
    draft = Draft(bench.catalog)
    draft.run(DeleteQueue(queue.id), in_steps=True)
    bench.catalog.apply(draft.finish())
    assert bench.catalog.deletions
    assert not any(publish(session, "amq.direct", key) for key in keys)


def test_a_route_goes_with_the_permission_for_it(bench):
    session = open_session(bench)
    publish(session, "amq.direct", "key")
    draft = Draft(bench.catalog)
    draft.put(Permission("/", "guest", ".*", "^$", ".*"))
    bench.catalog.apply(draft.finish())
    with pytest.raises(AccessRefusedError):
        publish(session, "amq.direct", "key")


def test_ever_new_keys_do_not_outgrow_the_limit(bench):
    session = open_session(bench)
    first = route_of(session, "", "first")
    for number in range(ROUTE_ENTRIES_MAX):
        route_of(session, "", str(number))
    assert bench.broker.routes.size() == 1
    assert route_of(session, "", "first") is not first


EXCHANGES = ["e1", "e2", "e3", "e4"]
KINDS = ["direct", "topic", "fanout", "x-consistent-hash"]
QUEUES = ["1", "2", "1.2"]
KEYS = [*QUEUES, "", "*", "1.#"]


def some_command(work, random):
    exchange, other = random.choices(EXCHANGES, k=2)
    name, key = random.choice(QUEUES), random.choice(KEYS)
    queue = work.catalog.queues.get(("/", name))
    arguments = encode_table(random.choice([{}, {"alternate-exchange": other}]))
    choices = [
        DeclareExchange(Exchange("/", exchange, random.choice(KINDS), arguments=arguments)),
        work.declaration(name),
        Bind(binding(exchange, name, key)),
        Bind(binding(exchange, other, key, to_queue=False)),
    ] * 3
    choices.append(DeleteExchange("/", exchange, False))
    choices += [Unbind(each) for each in work.catalog.bindings_from("/", exchange)[:2]]
    return random.choice(choices + ([DeleteQueue(queue.id)] if queue else []))


@pytest.mark.parametrize("seed", range(6))
def test_a_remembered_route_is_always_the_one_that_the_router_would_find(bench, seed):
    work, random = bench.workbench, Random(seed)
    sessions = [open_session(bench), bench.session()]
    for _ in range(400):
        with suppress(BrokerError):
            work.run(*(some_command(work, random) for _ in range(random.choice([1, 1, 6]))))
        if random.random() < 0.02:
            work.policy("spare", {"alternate-exchange": random.choice(EXCHANGES)})
        for exchange in ["", *EXCHANGES]:
            for key in KEYS:
                session = random.choice(sessions)
                if exchange and ("/", exchange) not in bench.catalog.exchanges:
                    with pytest.raises(NotFoundError):
                        publish(session, exchange, key)
                else:
                    found = work.router.route("/", exchange, [key.encode()], NO_PROPERTIES)
                    assert publish(session, exchange, key) == set(found)
