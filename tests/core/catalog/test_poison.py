"""A fault in applying the catalog stops every node, so nothing that a user writes may cause one."""

from contextlib import suppress
from random import Random

import pytest
from msgspec.structs import astuple

from tests.support.catalogs import Workbench, properties_with
from warrenmq.core.catalog.arguments import CLASSIC_ARGUMENTS, QUORUM_ARGUMENTS
from warrenmq.core.catalog.checks import EXCHANGE_KINDS, with_queue_type
from warrenmq.core.catalog.commands.policies import SetPolicy
from warrenmq.core.catalog.commands.topology import (
    Bind,
    DeclareExchange,
    DeclareQueue,
    DeleteExchange,
    Unbind,
)
from warrenmq.core.catalog.records import Binding, Exchange, Placement, Policy, Queue
from warrenmq.core.catalog.state import Transaction
from warrenmq.core.errors import BrokerError
from warrenmq.core.message.tables import Field, join_table

NAMES = [
    *CLASSIC_ARGUMENTS,
    *QUORUM_ARGUMENTS,
    *["x-consumer-timeout", "alternate-exchange", "x-match", "hash-header", "hash-property", ""]
    * 3,
]
TEXTS = [b"", b"\xff", b"any", b"topic", b"quorum", b"timestamp", b"e1", b"x" * 300]
FIELDS = [
    *(Field("S", text) for text in TEXTS),
    *(Field(tag, filler * 8) for tag in "ldT" for filler in (b"\0", b"\x7f", b"\xff")),
    *(Field(tag, b"") for tag in "VAFx"),
    Field("t", b"\1"),
    Field("b", b"\2"),
    Field("D", b"\xff" * 5),
    Field("F", b"\1"),
]
KEYS = ["ha-mode", "ha-params", "ha-min-in-sync", "max-length", "overflow", "alternate-exchange"]
VALUES = [None, True, -1, 2, 2**63, 1.5, "", "all", "exactly", "nodes", [], ["a"], [[]], {"a": 1}]
PATTERNS = ["", "(", "(a+)+$", "\\", "(" * 500 + ")" * 500, "(((a{200}){200}){200}){200}", "\0"]


def table(random, *first):
    entries = [(random.choice(NAMES).encode(), random.choice(FIELDS)) for _ in range(2)]
    return join_table([*first, *entries[: random.randrange(3)]])


def odd_policy(random):
    definition = {random.choice(KEYS): random.choice(VALUES) for _ in range(random.randint(1, 3))}
    name, pattern = random.choice("pqr"), random.choice([*PATTERNS, "", "", ""])
    return Policy("/", name, pattern, definition, "all", 2**63, random.random() < 0.5)


def odd_command(catalog, random, number):
    exchange, queue = f"e{random.randrange(6)}", random.choice([*catalog.queues_in("/"), "q"])
    key = random.choice([b"1", b"#", b"\xff", b"9" * 255, b"9" * 5_000, b"." * 255])
    link = Binding("/", exchange, queue, True, key, table(random))
    match random.randrange(8):
        case 0 | 1:
            declared = Queue("/", f"q{number}", number * 256, True, arguments=table(random))
            made = with_queue_type(catalog, declared)
            ids = range(made.id, made.id + (made.partitions or 1))
            return DeclareQueue(made, tuple(Placement(each, 1, 1, "a", {}) for each in ids))
        case 2:
            arguments = table(random, (b"x-delayed-type", random.choice(FIELDS)))
            kind = random.choice(list(EXCHANGE_KINDS))
            return DeclareExchange(Exchange("/", exchange, kind, arguments=arguments))
        case 3 | 4:
            return Bind(link)
        case 5:
            bindings = catalog.bindings_from("/", exchange) or [link]
            return random.choice([DeleteExchange("/", exchange), *map(Unbind, bindings)])
    return SetPolicy(odd_policy(random))


def use_everything(bench):
    for queue in list(bench.catalog.queues.values())[-10:]:
        settings = astuple(bench.catalog.settings_of(queue))
        assert all(0 <= value < 2**63 for value in settings if isinstance(value, int))
    for _, name in bench.catalog.exchanges:
        bench.route(name, "1", properties=properties_with({"": 1}))


@pytest.mark.parametrize("seed", range(4))
def test_odd_definitions_are_refused_or_harmless(seed):
    random, bench = Random(seed), Workbench()
    for number in range(1, 1_000):
        with suppress(BrokerError):
            bench.run(odd_command(bench.catalog, random, number))
            use_everything(bench)
    assert bench.catalog.version > 100


def test_even_a_stored_policy_that_no_command_would_take_is_harmless():
    random, bench = Random(0), Workbench()
    bench.queue("a")
    bench.queue("b", {"x-queue-type": "quorum"}, durable=True)
    for _ in range(500):
        bench.catalog.apply(Transaction(bench.catalog.version + 1, [odd_policy(random)], []))
        use_everything(bench)
