import pytest

from tests.support.catalogs import Workbench, binding
from warrenmq.core.catalog.commands.topology import Bind, DeleteExchange, DeleteQueue, Unbind
from warrenmq.core.catalog.commands.vhosts import AddVhost
from warrenmq.core.catalog.records import Owner, Vhost
from warrenmq.core.errors import (
    AccessRefusedError,
    NotFoundError,
    PreconditionFailedError,
    ResourceLockedError,
)
from warrenmq.core.message.tables import Field

QUORUM = {"x-queue-type": "quorum"}


@pytest.fixture
def bench():
    return Workbench()


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("x-expires", 0, ": {value_zero,0}"),
        ("x-message-ttl", -1, ": {value_negative,-1}"),
        ("x-message-ttl", 2**40, ": {value_too_large,1099511627776}"),
        ("x-max-length", True, ': "expected integer, got bool"'),
        ("x-max-priority", 256, ": {max_value_exceeded,256}"),
        ("x-overflow", "spill", ": invalid_overflow"),
        ("x-dead-letter-routing-key", "k", ": routing_key_but_no_dlx_defined"),
        ("x-dead-letter-exchange", "x" * 256, ': "longer than 255 bytes"'),
        ("x-single-active-consumer", "true", ": {unacceptable_type,longstr}"),
        ("x-queue-type", "ring", ": \"unsupported queue type 'ring'\""),
        ("x-max-age", "1D", " of queue type rabbit_classic_queue"),
        ("x-delivery-limit", 3, " of queue type rabbit_classic_queue"),
    ],
)
def test_an_invalid_argument_is_named(bench, name, value, problem):
    with pytest.raises(PreconditionFailedError) as refusal:
        bench.queue("q", {name: value})
    assert str(refusal.value) == f"invalid arg '{name}' for queue 'q' in vhost '/'{problem}"


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ({}, "non-durable"),
        ({"durable": True, "auto_delete": True}, "auto-delete"),
        ({"durable": True, "owner": Owner("a@host", 1, 1)}, "exclusive-owner"),
    ],
)
def test_a_quorum_queue_must_be_lasting(bench, flags, problem):
    with pytest.raises(PreconditionFailedError, match=f"invalid property '{problem}'"):
        bench.queue("q", QUORUM, **flags)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"x-message-ttl": Field("L", (5).to_bytes(8))}, {"x-message-ttl": Field("b", b"\x05")}),
        ({}, {"x-queue-type": "classic"}),
        ({"x-queue-type": "classic"}, {}),
        ({"colour": "red"}, {"colour": "blue"}),
    ],
)
def test_an_equivalent_redeclare_changes_nothing(bench, first, second):
    assert bench.queue("q", first) == bench.queue("q", second)


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [
        ({"x-expires": 1}, {"x-expires": 2}, "received '2' but current is '1'"),
        ({"x-expires": 1}, {}, "received none but current is the value '1' of type 'long'"),
        ({}, QUORUM, "received the value 'quorum' of type 'longstr' but current is none"),
        (QUORUM, {"x-queue-type": "classic"}, "received 'classic' but current is 'quorum'"),
    ],
)
def test_a_differing_redeclare_is_refused(bench, first, second, text):
    bench.queue("q", first, durable=True)
    with pytest.raises(PreconditionFailedError) as refusal:
        bench.queue("q", second, durable=True)
    [name] = first | second
    assert str(refusal.value) == f"inequivalent arg '{name}' for queue 'q' in vhost '/': {text}"


def test_an_exclusive_queue_is_locked_to_all_but_its_owner(bench):
    queue = bench.queue("q", owner=Owner("a@host", 1, 1))
    assert bench.queue("q", owner=queue.owner, durable=True) == queue
    for other in (None, Owner("a@host", 2, 1)):
        with pytest.raises(ResourceLockedError):
            bench.queue("q", owner=other)


def test_the_default_queue_type_applies_to_new_queues_that_can_have_it(bench):
    old = bench.queue("old", durable=True)
    bench.run(AddVhost(Vhost("/", default_queue_type="quorum")))
    assert bench.queue("old", durable=True) == old
    assert bench.queue("new", durable=True).quorum
    assert bench.queue("new", durable=True) == bench.queue("new", QUORUM, durable=True)
    assert not bench.queue("transient").quorum
    assert not bench.queue("chosen", {"x-queue-type": "classic"}, durable=True).quorum


def test_built_in_exchanges_can_be_redeclared_but_not_made_or_deleted(bench):
    bench.exchange("amq.topic", "topic")
    with pytest.raises(AccessRefusedError, match="reserved prefix"):
        bench.exchange("amq.mine")
    with pytest.raises(AccessRefusedError, match="deletion of system exchange"):
        bench.run(DeleteExchange("/", "amq.topic"))
    with pytest.raises(AccessRefusedError, match="default exchange"):
        bench.bind("", "q")


def test_a_binding_needs_both_ends_but_an_unbinding_does_not(bench):
    with pytest.raises(NotFoundError, match="no exchange 'x'"):
        bench.run(Bind(binding("x", "q")))
    with pytest.raises(NotFoundError, match="no queue 'q'"):
        bench.run(Bind(binding("amq.direct", "q")))
    bench.run(Unbind(binding("x", "q")))


def test_the_order_of_a_bindings_arguments_does_not_count(bench):
    bench.bind("amq.match", "q", arguments={"a": 1, "b": 2})
    bench.run(Unbind(binding("amq.match", "q", arguments={"b": 2, "a": 1})))
    assert not bench.catalog.bindings_from("/", "amq.match")


def test_an_exchange_in_use_survives_if_unused(bench):
    bench.exchange("x")
    bench.bind("x", "q")
    with pytest.raises(PreconditionFailedError, match="in use"):
        bench.run(DeleteExchange("/", "x", if_unused=True))


def test_a_long_chain_of_auto_delete_exchanges_goes_with_its_last_queue(bench):
    built_in = set(bench.catalog.exchanges)
    for link in range(1500):
        bench.exchange(f"x{link}", auto_delete=True)
        if link:
            bench.bind(f"x{link}", f"x{link - 1}", to_queue=False)
    first = bench.bind("x0", "q1")
    bench.bind("x0", "q2")
    bench.run(Unbind(first))
    assert ("/", "x0") in bench.catalog.exchanges
    bench.run(DeleteQueue(bench.catalog.queues["/", "q2"].id))
    assert set(bench.catalog.exchanges) == built_in
