import pytest

from tests.support.catalogs import NO_PROPERTIES, Workbench, properties_with
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import decode_table, encode_table
from warrenmq.core.routing.federation import ExchangeTrail, QueueTrail

KIND = "x-federation-upstream"
TO_EAST = {"x-max-hops": 2, "x-downstream-name": "east", "x-downstream-vhost": "v"}


@pytest.fixture
def bench():
    bench = Workbench()
    bench.raise_level()
    return bench


def place(cluster, vhost="v"):
    return {"cluster-name": cluster, "vhost": vhost}


def headers_in(properties):
    return decode_table(headers_of(properties))


@pytest.mark.parametrize(
    ("trail", "passes"),
    [
        ([], True),
        ([place("west")], True),
        ([place("east", "another")], True),
        ([place("east")], False),
        ([place("west"), place("north")], False),
        (["no table"], True),
        ([{"cluster-name": 7}], True),
        ("no array", True),
    ],
)
def test_the_exchange_stops_what_has_gone_far_enough_or_would_come_back(bench, trail, passes):
    bench.exchange("x", KIND, TO_EAST)
    bench.bind("x", "q")
    assert bench.route("x", "any") == ["q"]
    assert not bench.by_key_alone
    assert (
        bench.route("x", properties=properties_with({"x-received-from": trail})) == ["q"] * passes
    )


@pytest.mark.parametrize("arguments", [{}, {"x-max-hops": "1"}])
def test_the_exchange_needs_its_limit(bench, arguments):
    with pytest.raises(PreconditionFailedError, match="Argument x-max-hops"):
        bench.exchange("x", KIND, arguments)


def test_a_redeclaration_repeats_the_limit(bench):
    bench.exchange("x", KIND, TO_EAST)
    with pytest.raises(PreconditionFailedError, match="inequivalent arg 'x-max-hops'"):
        bench.exchange("x", KIND, {"x-max-hops": 3})


def test_all_of_it_waits_for_the_feature_level():
    with pytest.raises(PreconditionFailedError, match="every node upgraded"):
        Workbench().exchange("x", KIND, TO_EAST)
    with pytest.raises(PreconditionFailedError, match="every node upgraded"):
        Workbench().policy("p", {"federation-upstream-set": "all"})


@pytest.mark.parametrize(
    ("definition", "problem"),
    [
        ({"federation-upstream": 1}, "not a valid federation upstream name"),
        ({"federation-upstream-pattern": "("}, "not a valid federation upstream pattern"),
        ({"federation-upstream": "a", "federation-upstream-set": "all"}, "only one of"),
    ],
)
def test_a_bad_policy_is_refused(bench, definition, problem):
    with pytest.raises(PreconditionFailedError, match=problem):
        bench.policy("p", definition)


def test_a_policy_that_federates_from_nowhere_still_applies_its_other_keys(bench):
    bench.policy("p", {"federation-upstream-set": "all", "ha-mode": "all", "message-ttl": 5})
    settings = bench.catalog.settings_of(bench.queue("q"))
    assert (settings.ha_mode, settings.message_ttl_ms) == ("all", 5)


def test_each_link_of_an_exchange_comes_first_in_the_trail():
    first = ExchangeTrail(encode_table(place("west"))).mark(properties_with({"own": 1}), False)
    second = ExchangeTrail(encode_table(place("north"))).mark(first, True)
    trail = [place("north") | {"redelivered": True}, place("west") | {"redelivered": False}]
    assert headers_in(second) == {"own": 1, "x-received-from": trail}


def test_a_queues_trail_counts_visits_and_keeps_the_first_address():
    there, back = QueueTrail(b"amqp://a", b"q"), QueueTrail(b"amqp://b", b"q")
    properties = there.mark(properties_with({"CC": ["k"]}), b"orders", b"new", False)
    for trail in (back, there):
        properties = trail.mark(properties, b"", b"q", False)
    assert headers_in(properties) == {
        "x-original-cc": ["k"],
        "x-original-exchange": "orders",
        "x-original-routing-key": "new",
        "x-received-from": [
            {"uri": "amqp://a", "queue": "q", "redelivered": False, "visit-count": 2},
            {"uri": "amqp://b", "queue": "q", "redelivered": False, "visit-count": 1},
        ],
    }
    assert len(headers_in(there.mark(NO_PROPERTIES, b"", b"q", True))["x-received-from"]) == 1
